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
            spec: {type: object, properties: {y: {type: string}, mode: {type: string, enum: [=, a]}}}
    - {name: v2, served: true, storage: true, schema: *schema}
";
const WIDGET: &str = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: lamp}\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let mut release = Release::default();
    release.add("in.yaml", bytes.as_ref())?;
    let widgets = release
        .manifests
        .iter()
        .filter(|(manifest, _)| manifest.kind == "Widget");
    let widgets =
        Vec::from_iter(widgets.map(|(manifest, _)| (&manifest.api_version, &manifest.name)));
    Ok(format!(
        "{:?} {widgets:?}",
        Vec::from_iter(release.crds.values().map(|upcoming| &upcoming.crd))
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
            "Pulled: charts.example.com/a:1\nWARNING: This is insecure. Location: /a\n\t[x\n---\n{clean}"
        ),
        format!(
            "{clean}---\nkind: ConfigMap\ndata: {{a: .inf, a: 1, 2: b}}\n---\nreplicas: 1\n---\ntext\n"
        ),
        format!(
            "{CRD}  conversion:\nstatus: {{acceptedNames: {{kind: ''}}, conditions: null}}\n---\n{WIDGET}"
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
}
