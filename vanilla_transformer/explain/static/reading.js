// Reading a picture's values by mouse, touch or keyboard.
// The tip stores no value: `updateTip` looks up what is now under the mouse, or at the chosen place.
const tip = element("tip");
const pictures = new WeakMap(); // what `readable` was told about each node
const places = new Map(); // the place last chosen in each picture, by address
let mouse = null; // its point in the window
let chosen = null; // the address of the picture that was tapped or has the keyboard, and which of the two

// A picture has `columns` columns of `rows(column)` places each, and a place is [column, row].
// `read(column, row)` gives the tip's `text`, and the element to `mark`.
// `locate(point)` gives the place at a point. Without it, the elements say theirs in `data-place`.
function readable(node, title, picture) {
  pictures.set(node, picture);
  node.classList.add("readable");
  return fill(node, { tabindex: 0, role: "application", "aria-label": `${title}. Arrow keys read it.` }, []);
}

// An address finds a picture again after it is redrawn: its container's id, and its number in there.
const picturesIn = (id) => [...element(id).querySelectorAll(".readable")];
function addressOf(node) {
  const { id } = node.closest("[id]");
  return `${id} ${picturesIn(id).indexOf(node)}`;
}
function pictureAt(address) {
  const [id, index] = address.split(" ");
  return picturesIn(id)[index];
}

function inside(node, [column, row]) {
  const { columns, rows } = pictures.get(node);
  column = Math.max(0, Math.min(columns - 1, column));
  return [column, Math.max(0, Math.min(rows(column) - 1, row))];
}

function under(point) {
  const target = document.elementFromPoint(point.x, point.y), node = target?.closest(".readable");
  if (!node) return null;
  const { locate } = pictures.get(node);
  const place = locate ? locate(point) : target.closest("[data-place]")?.dataset.place.split(",").map(Number);
  return place ? { node, place: inside(node, place) } : null;
}

function updateTip({ reveal = false } = {}) {
  document.querySelector(".marked")?.classList.remove("marked");
  const found = chosen ? { node: pictureAt(chosen.address), place: places.get(chosen.address) }
    : mouse && under(mouse);
  tip.hidden = !found;
  if (!found) return;
  const { mark, text } = pictures.get(found.node).read(...found.place);
  mark.classList.add("marked");
  if (reveal) mark.scrollIntoView({ block: "nearest", inline: "nearest" });
  const fresh = html("div", {}, text);
  if (!fresh.isEqualNode(tip.firstChild)) tip.replaceChildren(fresh); // a screen reader speaks each change
  if (!chosen) return placeTip(mouse.x + 14, mouse.y + 16, mouse.y - 8);
  const box = mark.getBoundingClientRect(), x = box.left + box.width / 2;
  tip.hidden = !found.node.contains(document.elementFromPoint(x, box.top + box.height / 2)); // scrolled away
  placeTip(x - tip.offsetWidth / 2, box.bottom + 10, box.top - 10, chosen.by === "tap");
}

// The tip starts at `below` or ends at `above`, whichever fits. A finger would cover what is below it.
function placeTip(left, below, above, preferAbove = false) {
  const { clientWidth, clientHeight } = document.documentElement, top = above - tip.offsetHeight;
  const goesAbove = preferAbove ? top >= 0 : below + tip.offsetHeight > clientHeight;
  tip.style.left = `${Math.max(4, Math.min(left, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(0, goesAbove ? top : below)}px`;
}

function choose(node, place, by) {
  chosen = { address: addressOf(node), by };
  places.set(chosen.address, inside(node, place));
  updateTip({ reveal: true });
}

function letGo() {
  chosen = null;
  updateTip();
}

const lastPlace = (node) => places.get(addressOf(node)) ?? [0, 0];
const MOVES = {
  ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1],
  Home: [-Infinity, 0], End: [Infinity, 0],
};

addEventListener("pointermove", (event) => {
  if (event.pointerType !== "mouse") return;
  mouse = { x: event.clientX, y: event.clientY };
  letGo();
});
document.documentElement.addEventListener("pointerleave", () => {
  mouse = null;
  updateTip();
});
// A touch that scrolls ends in "pointercancel" instead.
addEventListener("pointerup", (event) => {
  const found = under({ x: event.clientX, y: event.clientY });
  if (event.pointerType === "mouse") {
    if (found) places.set(addressOf(found.node), found.place); // the arrow keys go on from a click
  } else if (found) choose(found.node, found.place, "tap");
  else if (!event.target.closest("label, input, button")) letGo(); // a new layer or head keeps the place
});
addEventListener("focusin", ({ target }) => {
  if (pictures.has(target) && target.matches(":focus-visible")) choose(target, lastPlace(target), "keys");
});
addEventListener("focusout", () => chosen?.by === "keys" && letGo());
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    mouse = null;
    return letGo();
  }
  const move = MOVES[event.key];
  if (!move || !pictures.has(event.target) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const stride = event.shiftKey ? 10 : 1;
  choose(event.target, lastPlace(event.target).map((index, axis) => index + stride * move[axis]), "keys");
});
addEventListener("scroll", () => updateTip(), { capture: true }); // the page's, and any picture's
addEventListener("resize", () => updateTip());
