use serde_json::{Value, json};

use super::*;

const CRD: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: false
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {\"y\": {type: string}, mode: {type: string, enum: \
                   [=, a]}}}
    - {name: v2, served: true, storage: true, schema: *schema}
";
const WIDGET: &str = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: lamp}\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let mut release = Release::default();
    release.add("in.yaml", bytes.as_ref())?;
    let widgets = release
        .manifests()
        .filter(|(found, _)| found.kind == "Widget");
    let without_place = |name: &String| name.split(' ').next().unwrap().to_owned();
    let widgets = Vec::from_iter(widgets.map(|(found, all)| {
        (
            found.api_version,
            Vec::from_iter(all.names.iter().map(without_place)),
        )
    }));
    Ok(format!(
        "{:?} {widgets:?}",
        Vec::from_iter(
            release
                .crds
                .values()
                .map(|upcoming| upcoming.crd().unwrap())
        )
    ))
}

fn tree(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

#[test]
fn every_form_of_a_release_reads_the_same() {
    let clean = format!("{CRD}---\n{WIDGET}");
    let (crd, widget) = (tree(CRD), tree(WIDGET));
    let bare = json!({"metadata": crd["metadata"], "spec": crd["spec"]});
    let typed = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinitionList",
        "items": [bare],
    });
    let forms = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n# Source: a.yaml\n---\n\n---\n{clean}...\n---\n# nothing\n"),
        format!(
            "Pulled: charts.example.com/a:1\nWARNING: This is insecure. Location: \
             /a\n\t[x\n---\n{clean}"
        ),
        format!(
            "{clean}---\nkind: ConfigMap\ndata: {{a: .inf, a: 1, 2: b}}\n---\nreplicas: \
             1\n---\ntext\n"
        ),
        format!(
            "{CRD}  conversion:\nstatus: {{acceptedNames: {{kind: ''}}, conditions: \
             null}}\n---\n{WIDGET}"
        ),
        format!("{clean}---\n{CRD}"),
        format!("{crd:#}\n{widget}"),
        format!("{crd}\n---\n{widget}"),
        format!("{:#}", json!([crd, widget])).replace("  ", "\t"),
        json!({
            "apiVersion": "v1",
            "kind": "List",
            "items": [{"kind": "List", "items": [crd]}, widget],
        })
        .to_string(),
        format!("{typed}{widget}"),
    ];
    let expected = read(&clean).unwrap();
    assert!(
        ["\"v2\"", "\"y\"", "lamp"]
            .iter()
            .all(|word| expected.contains(word)),
        "{expected}"
    );
    for form in forms {
        assert_eq!(read(&form).as_ref(), Ok(&expected), "{form}");
    }
    let utf16: Vec<_> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read(utf16), Ok(expected));
}

#[test]
fn broken_input_names_its_line_and_quotes_no_value() {
    let cases = [
        (
            format!("notice: a: b\n---\n{WIDGET}data:\n  key: hunter2: x\n"),
            "in.yaml:7: ",
        ),
        (
            format!("{0}\n{0}\n{{\"key\": \"hunter2\",,", tree(WIDGET)),
            "in.yaml:3: ",
        ),
        (
            format!(
                "{WIDGET}---\n{}",
                CRD.replace("k8s.io/v1", "k8s.io/v1beta1")
            ),
            "in.yaml:5: the CRD \"widgets.",
        ),
        (
            CRD.replace("storage: false", "storage: true"),
            "exactly one storage version",
        ),
        (
            CRD.replace("  scope: Namespaced\n", ""),
            "missing field `scope`",
        ),
        (format!("{CRD}specs: {{a: b}}\n"), "unknown field \"specs\""),
        (CRD.replace(", schema: *schema", ""), "no schema for \"v2\""),
        (CRD.replace("name: v2", "name: v2;ls"), "not a version name"),
        (
            format!("{CRD}---\n{}", CRD.replace("v2", "v3")),
            "in.yaml:19: the CRD widgets.example.com is in the input twice",
        ),
    ];
    for (input, cause) in cases {
        let error = read(input).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{cause:?} in {error}"
        );
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let levels = (1..12).map(|level| {
        format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{},", level - 1).repeat(9)
        )
    });
    let bomb = format!("a0: &a0 [x]\n{}", String::from_iter(levels));
    // The parser needs more stack at the limit than a test thread of a debug build has.
    let deep = std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(|| read("[".repeat(200) + &"]".repeat(200)));
    let endless = Release::default().add("in.yaml", io::repeat(b' '));

    assert!(read(bomb).unwrap_err().contains("alias"));
    assert!(
        deep.unwrap()
            .join()
            .unwrap()
            .unwrap_err()
            .contains("128 levels")
    );
    assert!(endless.unwrap_err().contains("128 MiB"));
    let one_scalar = format!("{WIDGET}---\nnote: {}", "x".repeat(33 << 20));
    assert!(read(one_scalar).unwrap_err().contains("limit of 32 MiB"));
}

#[test]
fn keys_are_read_as_kubectl_reads_them() {
    let read = read(CRD.replace(
        r#""y": {"#,
        "off: {type: string}, 010: {type: string}, y: {",
    ))
    .unwrap();

    assert!(
        ["\"true\"", "\"false\"", "\"8\""]
            .iter()
            .all(|key| read.contains(key)),
        "{read}"
    );
}

#[test]
fn a_list_keeps_nothing_of_its_items_but_their_number_and_a_few_names() {
    let items = Value::from_iter((0..1000).map(|n| json!({"metadata": {"name": n.to_string()}})));
    let list = |api_version: &str| {
        json!({"apiVersion": api_version, "items": items, "kind": "WidgetList"}).to_string()
    };
    let mut release = Release::default();

    release
        .add("in.json", list("example.com/v1").as_bytes())
        .unwrap();

    let (found, manifests) = release.manifests().next().unwrap();
    assert_eq!(
        (found.kind.as_str(), manifests.count, manifests.names.len()),
        ("Widget", 1000, 20)
    );
    assert!(
        read(list(&"v".repeat(100_000)))
            .unwrap_err()
            .contains("longer than the limit")
    );
}
