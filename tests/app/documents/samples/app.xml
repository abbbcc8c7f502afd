<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE resources [<!ENTITY brand "cat">]>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <!-- <string name="old">A cat</string> -->
    <string name="title">A dog runs.</string>
    <string name="brand" translatable="false">Red cat</string>
    <string name="alias">@string/cat</string>
    <string name="empty"/>
    <string name="open">A dog\'s <b>red</b> ball &amp; %1$s are 5%% of <xliff:g id="a">cat</xliff:g>.\n&brand; dog\u0020</string>
    <string name="html"><![CDATA[A <a href=\"%s\">dog</a> & a man]]></string>
    <color name="cat">#fff</color>
    <string-array name="steps">
        <item>A dog</item>
        <item>\@ dog</item>
    </string-array>
    <plurals name="dogs">
        <item quantity="one">One dog</item>
        <item quantity="other">%d dogs</item>
    </plurals>
</resources>
