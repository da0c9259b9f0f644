use std::rc::Rc;

use proptest::prelude::*;
use restow_fields::testing::{anything, list, object, seeded, text};
use serde_json::{Value, json};

use super::{ClusterView, FileConverter, Folder, Kinds, Refusal, parse};
use crate::{findings::PathList, model::Resource, release::input::Release, testing::conversion};

struct NoCluster;

impl ClusterView for NoCluster {
    fn resource(&self, _: &str) -> Option<Rc<Resource>> {
        None
    }

    fn through_webhook(&self, _: &str, _: &Value, _: &str) -> Option<Result<Value, PathList>> {
        None
    }
}

/// Its name says what sort of folder it is.
struct Named<'a>(&'a str);

impl Folder for Named<'_> {
    fn is_templates(&self) -> bool {
        self.0 == "templates"
    }

    fn takes_file_as_patch(&self) -> bool {
        self.0 == "patches"
    }

    fn read(&self, relative: &str) -> Option<String> {
        let field = relative.strip_suffix(".json")?;
        Some(json!([{"op": "remove", "path": format!("/spec/{field}")}]).to_string())
    }
}

fn release() -> Release {
    let fields = json!({
        "look": object(json!({"color": text()})),
        "acls": list(object(json!({"host": text(), "operations": list(text())}))),
        "refs": list(anything()),
        "files": list(text()),
        "note": text(),
        "code": {"type": "string", "maxLength": 4},
        "pair": {"type": "object", "required": ["a"], "properties": {"a": text(), "b": text()}},
        "extra": anything(),
    });
    let moves = [
        "from: spec.colour, to: spec.look.color",
        r#"from: "spec.acls[].operation", to: "spec.acls[].operations", value: "[self]""#,
        r#"from: spec.ref, to: spec.refs, value: "[self]""#,
        "from: spec.file, to: spec.files, ifSet: append",
        "from: spec.old.remark, to: spec.note",
        "from: spec.config, to: spec.extra.config",
        "from: spec.legacy, drop: true",
        r#"from: spec.mode, to: spec.code, value: "self == 'on' ? 'yes' : 'no'""#,
        "from: spec.steps, to: spec.extra.steps, value: json.encode(self)",
    ];
    Release::of_things(
        &[("v2beta1", fields.clone()), ("v2", fields)],
        &conversion("v1", "v2", &moves),
    )
    .unwrap()
}

fn convert_in(folder: &str, text: &str) -> Result<String, Refusal> {
    let release = release();
    let renamed = [("old.io".to_owned(), "g.io".to_owned())];
    let converter = FileConverter {
        kinds: &Kinds::of(&release, renamed.into()).unwrap(),
        cluster: &NoCluster,
        folder: &Named(folder),
    };
    converter.converted(text)
}

/// Takes a diff with a mark in the first column of each line.
#[track_caller]
fn assert_converts_in(folder: &str, diff: &str) {
    for newline in ["\n", "\r\n"] {
        let side = |other| {
            let lines = diff.lines().skip(1).filter(|line| !line.starts_with(other));
            String::from_iter(
                lines.map(|line| line.get(1..).unwrap_or_default().to_owned() + newline),
            )
        };
        let converted = convert_in(folder, &side('+')).unwrap();
        assert!(converted == side('-'), "with {newline:?}:\n{converted}");
        assert_eq!(convert_in(folder, &converted).as_ref(), Ok(&converted));
    }
}

#[track_caller]
fn assert_converts(diff: &str) {
    assert_converts_in("", diff);
}

#[test]
fn comments_follow_their_fields_and_all_else_keeps_its_bytes() {
    assert_converts(
        r#"
 # Of the file.
 ---
-apiVersion: 'g.io/v1'   # old
+apiVersion: 'g.io/v2'   # old
 kind: Thing

 metadata: {name:   a}
 spec:
-    # Above the colour.
-    colour: "red" # Beside it.
+    look:
+        # Above the colour.
+        color: "red" # Beside it.

     # On its own.

     acls:
-    - operation: Read # one
+    - operations: # one
+      - Read
       host: a
     # The second.
     -   host: b
-    # Goes with its value.
-    legacy: 1
     # Of a parent that goes.
-    old:
-        remark: |
-            two
-
-              lines
+    note: |
+        two
+
+          lines
-    ref: # the target
-        # Its name.
-        name: x
-        kind: y
+    refs: # the target
+    - # Its name.
+      name: x
+      kind: y
     files:
     - a # first
-    file: b # second
+    - b # second
 # At the end.
 ---
 apiVersion: other.io/v1
 kind:    Thing
 spec: {colour: red}
"#,
    );
}

#[test]
fn flow_style_json_lists_anchors_and_empty_values_are_kept() {
    assert_converts(
        r#"
-{apiVersion: g.io/v1, kind: Thing, spec: {colour: red, legacy: 1, ref: {name: x}}}
+{apiVersion: g.io/v2, kind: Thing, spec: {look: {color: red}, refs: [{name: x}]}}
 ---
 apiVersion: v1
 kind: List
 items:
-  - apiVersion: old.io/v2
+  - apiVersion: g.io/v2
     kind: Thing
     metadata: &common
       name: a
   - kind: Thing
-    apiVersion: g.io/v1
+    apiVersion: g.io/v2
     metadata:
       <<: *common
       annotations:
     spec:
-      config: *common
-      colour: null
+      extra:
+        config: *common
+      look:
+        color: null
"#,
    );
    assert_converts(
        "
 {
-\t\"apiVersion\": \"g.io/v1\",
+\t\"apiVersion\": \"g.io/v2\",
 \t\"kind\": \"Thing\",
 \t\"spec\": {
-\t\t\"config\": {
-\t\t\t\"n\": 1.50
-\t\t},
-\t\t\"legacy\": true
+\t\t\"extra\": {
+\t\t\t\"config\": {
+\t\t\t\t\"n\": 1.50
+\t\t\t}
+\t\t}
 \t}
 }
-{\"apiVersion\":\"g.io/v1\",\"kind\":\"Thing\",\"spec\":{\"old\":{\"remark\":\"x\"},\"files\":[]}}
+{\"apiVersion\":\"g.io/v2\",\"kind\":\"Thing\",\"spec\":{\"note\":\"x\",\"files\":[]}}
",
    );
}

#[test]
fn a_template_and_a_patch_change_their_version_where_the_shapes_agree() {
    assert_converts_in(
        "templates",
        r#"
 {{- if .Values.on }}
-apiVersion: "g.io/v2beta1"
+apiVersion: "g.io/v2"
 kind: Thing
 metadata:
   name: {{ .Release.Name }}
 spec:
   refs:
     - apiVersion: g.io/v2beta1
       kind: Thing
 {{- end }}
"#,
    );
    assert_converts(
        "
 apiVersion: kustomize.config.k8s.io/v1beta1
 kind: Kustomization
 patches:
   - target:
       group: g.io
-      version: v2beta1 # here
+      version: v2 # here
       kind: Thing
     path: patch.yaml
   - patch: |-
-      apiVersion: g.io/v2beta1
+      apiVersion: g.io/v2
       kind: Thing
       metadata: {name: a}
",
    );
}

#[test]
fn a_file_that_cannot_be_converted_is_refused_with_its_line() {
    let head = "a: 1\n---\napiVersion: g.io/v1\nkind: Thing\n";
    for (rest, line, words) in [
        (
            "spec:\n  note: a\n  size: hunter2\n",
            7,
            "v2 has no spec.size",
        ),
        ("spec:\n  note: [hunter2]\n", 3, "another type at spec.note"),
        (
            "spec:\n  colour: hunter2\n  look: {color: b}\n",
            3,
            "holds another value",
        ),
        ("spec:\n  note: 'hunter2\n", 6, "does not parse"),
        ("spec:\n  colour: {{ .Values.a }}\n", 3, "spec.colour moves"),
        (
            "spec:\n  {{- toYaml .Values.a }}\n  a: 1\n",
            3,
            "does not show which ones it has",
        ),
        ("spec:\n  mode: ${MODE}\n", 3, "placeholder"),
        ("spec:\n  code: hunter2\n", 3, "v2 refuses spec.code"),
        (
            "spec:\n  pair: {b: hunter2}\n",
            3,
            "v2 requires spec.pair.a",
        ),
        (
            "spec: &all\n  colour: red\nmetadata: {annotations: *all}\n",
            3,
            "anchor",
        ),
    ] {
        let refusal = convert_in("", &format!("{head}{rest}")).unwrap_err();

        assert!(
            refusal.reason.contains(words) && !refusal.reason.contains("hunter2"),
            "{refusal:?}"
        );
        assert_eq!(refusal.line, line, "{refusal:?}");
    }
}

#[test]
fn a_comment_with_no_place_left_goes_above_its_value() {
    assert_converts(
        r#"
-apiVersion: g.io/v1
+apiVersion: g.io/v2
 kind: Thing
 spec:
-  look: {}
-  # Why.
-  colour: red # Beside.
-  steps:
-    # First.
-    - a
-    - b # Second.
+  # Why.
+  # Beside.
+  look: {color: red}
+  extra:
+    # First.
+    # Second.
+    steps: "[\"a\",\"b\"]"
 ---
-apiVersion: g.io/v1
+apiVersion: g.io/v2
 kind: Thing
 spec:
-  files: [a]
-  file: ${FILE} # Kept.
+  # Kept.
+  files: [a, "${FILE}"]
"#,
    );
}

#[test]
fn objects_in_values_selectors_and_partial_patches_are_converted() {
    assert_converts(
        "
 extraObjects:
-  - apiVersion: g.io/v1
+  - apiVersion: g.io/v2
     kind: Thing
     metadata: {name: a}
 owner: {apiVersion: g.io/v1, kind: Thing}
 ---
 apiVersion: kustomize.toolkit.fluxcd.io/v1
 kind: Kustomization
 spec:
   patches:
-    - target: {version: v1, kind: Thing}
+    - target: {version: v2, kind: Thing}
       patch: '[{op: remove, path: /spec/note}]'
 ---
 patches:
   - path: note.json
-    target: {group: old.io, kind: Thing}
+    target: {group: g.io, kind: Thing}
 replacements:
   - source: {kind: ConfigMap, version: v1}
     targets:
-      - select: {group: g.io, version: v1}
+      - select: {group: g.io, version: v2}
         fieldPaths: [spec.note]
",
    );
    assert_converts_in(
        "patches",
        "
-apiVersion: g.io/v1
+apiVersion: g.io/v2
 kind: Thing
 spec: {pair: {b: x}}
",
    );
}

#[test]
fn a_version_that_cannot_be_changed_with_certainty_is_named() {
    let object = "kind: Thing\nmetadata: {name: a}\n";
    let old = "apiVersion: g.io/v2beta1";
    let branches =
        format!("{{{{ if .a }}}}\napiVersion: g.io/v2\n{{{{ else }}}}\n{old}\n{{{{ end }}}}");
    let guarded = format!("{{{{ if .Capabilities.APIVersions.Has \"g.io/v2beta1\" }}}}\n{old}");
    for (head, words) in [
        (&*branches, "a condition chooses"),
        (&guarded, "an action names g.io/v2beta1"),
        ("apiVersion: {{ .a | default \"g.io/v1\" }}", "an action"),
        ("apiVersion: g.io/v1 {{/* old */}}", "an action"),
        ("apiVersion: g.io/v3", "newer than the release's v2"),
    ] {
        let refusal = convert_in("templates", &format!("{head}\n{object}")).unwrap_err();
        assert!(refusal.reason.contains(words), "{refusal:?}");
    }
    for (patch, words) in [
        ("{path: colour.json, target: {kind: Thing}}", "colour moves"),
        (
            r#"patch: '{"apiVersion": "g.io/v1", "kind": "Thing"}'"#,
            "names g.io/v1",
        ),
    ] {
        let refusal = convert_in("", &format!("patches:\n- {patch}\n")).unwrap_err();
        assert!(refusal.reason.contains(words), "{refusal:?}");
    }
    let text =
        format!("kind: ConfigMap\n{{{{ .a }}}}\ndata:\n  a.yaml: |\n    {old}\n    metadata:\n");
    assert_eq!(convert_in("templates", &text), Ok(text));
}

/// Each field of the old spec, with whether a move takes it.
const FIELDS: [(&str, bool); 9] = [
    ("colour: red", true),
    ("legacy: 'x: y'", true),
    ("file: \"b\"", true),
    ("files:\n- a\n- 'c'", false),
    ("ref:\n>name: n\n>list:\n>- 1", true),
    ("old:\n>remark: >-\n>>folded\n>>text", true),
    ("config: {a: [1, 2],\n>b: 0x1F}", true),
    (
        "acls:\n- host: h\n  operation: Read\n- {operation: W}",
        true,
    ),
    ("extra:\n>kept: |\n>># text\n>on: ~", false),
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_conversion_changes_only_what_it_means_to(
        fields in Just(FIELDS.to_vec()).prop_shuffle(),
        looks in prop::collection::vec(0..16_u8, FIELDS.len()),
        step in 1..5_usize,
        newline in prop::sample::select(&["\n", "\r\n"][..]),
        ending in prop::sample::select(&["", "\n", "\n\n# last\n", "\n...\n"][..]),
    ) {
        let (step, mut spec, mut kept) = (" ".repeat(step), String::new(), Vec::new());
        for (number, ((field, moves), look)) in fields.into_iter().zip(looks).enumerate() {
            let has = |bit: u8| look & (1 << bit) != 0;
            let mut field = field.replace("\n>>", &format!("\n{step}{step}")).replace("\n>", &format!("\n{step}"));
            if has(0) {
                field.insert_str(field.find('\n').unwrap_or(field.len()), &format!("  # beside {number}"));
            }
            if has(1) {
                field = format!("# above {number}\n{field}");
            }
            if !has(2) || spec.is_empty() {
                let field = format!("\n{field}").replace('\n', &format!("\n{step}"));
                spec += &format!("{}{field}", if has(3) { "\n" } else { "" });
                let comments = field.lines().filter_map(|line| Some(line[line.find('#')?..].to_owned()));
                kept.extend(comments.filter(|_| !field.contains("legacy")));
                kept.extend(field.lines().map(str::to_owned).filter(|_| !moves));
            }
        }
        let other = "kind:   Other # g.io/v1\n---\n".replace('\n', newline);
        let own = format!("apiVersion: g.io/v1\nkind: Thing\nspec:{spec}{ending}").replace('\n', newline);

        let converted = convert_in("", &format!("{other}{own}")).unwrap();

        let new = converted.strip_prefix(&other).unwrap();
        let moved = release().conversions["things.g.io"].moved_manifest(&parse(&own).unwrap(), &[]);
        let mut meant = moved.unwrap().value();
        meant["apiVersion"] = json!("g.io/v2");
        prop_assert_eq!(parse(new), Ok(meant));
        prop_assert!(new.ends_with(&ending.replace('\n', newline)), "{}", new);
        prop_assert_eq!(new.matches(newline).count(), new.matches('\n').count());
        for text in kept.iter().filter(|text| !text.is_empty()) {
            prop_assert!(new.contains(text), "{:?} is not in:\n{}", text, new);
        }
    }
}
