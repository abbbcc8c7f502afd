// The two menus of languages, and the offer to change them.
let languages = [];
let settings = {};

const language = (code) => languages.find((each) => each.code === code);
const targetsOf = (code) => language(code)?.targets ?? [];
const direction = () => ({ source: $("source").value, target: $("target").value });
const describe = ({ source, target }) => `${language(source)?.name ?? source} to ${language(target)?.name ?? target}`;

function setDirection({ source, target }) {
  const list = (select, wanted, chosen) =>
    fill(select, languages.filter(wanted).map((x) => new Option(x.name, x.code, false, x.code === chosen)));
  list($("source"), (each) => each.targets.length, source);
  list($("target"), (each) => targetsOf($("source").value).includes(each.code), target);
  const chosen = direction();
  $("swap").disabled = !targetsOf(chosen.target).includes(chosen.source);
  $("input").lang = chosen.source;
  $("output").lang = chosen.target;
  remember("direction", chosen);
}

// If a text seems to be in another of the model's languages than was `asked`, a notice and a button that mends that.
function offer(detected, asked, translateAgain) {
  if (!detected || detected.language === asked.source || detected.confidence < settings.sureConfidence) return [];
  const targets = targetsOf(detected.language);
  const target = [asked.target, asked.source].find((code) => targets.includes(code)) ?? targets[0];
  const better = { source: detected.language, target };
  const verb = better.source === asked.target && target === asked.source ? "Swap" : "Switch";
  return [
    element("span", {}, `This looks like ${language(better.source).name}, not ${language(asked.source).name}.`),
    button(`${verb}: ${describe(better)}`, () => {
      setDirection(better);
      translateAgain();
    }),
  ];
}
