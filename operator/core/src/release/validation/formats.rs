//! The string formats that the API server checks.
//!
//! Go's parsers are more lenient than the standards. Where no pattern says exactly what one takes,
//! there are two, and a value that lies between them is not judged.

use serde_json::{Value, json};

/// The side to which a schema errs, where it cannot be exact.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    /// The server takes all that it takes.
    Strict,
    /// The server refuses all that it refuses.
    Lenient,
}

impl Bound {
    pub fn opposite(self) -> Self {
        match self {
            Self::Strict => Self::Lenient,
            Self::Lenient => Self::Strict,
        }
    }
}

/// A format that the server ignores takes anything.
pub fn as_json_schema(format: &str, bound: Bound) -> Value {
    let uuid = |version: &str, variant: &str| {
        let hex = "[0-9a-f]";
        format!(
            "(?i)^{hex}{{8}}-?{hex}{{4}}-?{version}{hex}{{3}}-?{variant}{hex}{{3}}-?{hex}{{12}}$"
        )
    };
    let byte = "0*(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})";
    let ipv4 = format!(r"({byte}\.){{3}}{byte}");
    let label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    let matching = |pattern: &str| json!({"pattern": pattern});
    let (format, is_strict) = (format.replace('-', ""), bound == Bound::Strict);
    let pattern = match format.as_str() {
        "date" | "ipv6" => return json!({"format": format}),
        "datetime" if is_strict => {
            return json!({"format": "date-time", "not": {"type": "string", "pattern": ":60"}});
        }
        "datetime" => {
            r"(?i)^[0-9]{4}-[0-9]{2}-[0-9]{2}t[0-9]{2}:[0-9]{2}:[0-9]{2}.*(z|:[0-9]{2})".to_owned()
        }
        "isbn" | "isbn10" | "isbn13" | "creditcard" | "ssn" | "rgbcolor" if is_strict => {
            return json!({"not": {"type": "string"}});
        }
        // Kubernetes enforces these two from 1.36.
        "int32" if is_strict => return json!({"minimum": i32::MIN, "maximum": i32::MAX}),
        "float" if is_strict => return json!({"minimum": f32::MIN, "maximum": f32::MAX}),
        "ipv4" if is_strict => format!("^{ipv4}$"),
        "ipv4" => format!("(^|:){ipv4}$"),
        "cidr" => {
            let of_ipv4 = matching(&format!("^{ipv4}/0*(3[0-2]|[12]?[0-9])$"));
            let of_ipv6 = match is_strict {
                true => {
                    "(?i)^(([0-9a-f]{1,4}:){1,6}|:):([0-9a-f]{1,4})?/(12[0-8]|1[01][0-9]|[1-9]?[0-9])$"
                }
                false => "^[0-9a-fA-F:.]*:[0-9a-fA-F:.]*/[0-9]+$",
            };
            return json!({"anyOf": [of_ipv4, matching(of_ipv6)]});
        }
        "mac" if is_strict => "(?i)^([0-9a-f]{2}:){5}[0-9a-f]{2}$".to_owned(),
        "mac" => {
            r"(?i)^(([0-9a-f]{2}[-:]?){5,}[0-9a-f]{2}|([0-9a-f]{4}\.){2,}[0-9a-f]{4})$".to_owned()
        }
        "hostname" => {
            let [end, inner] = [r"[\p{L}\p{S}0-9]", r"[-\p{L}\p{S}0-9]"];
            let name = format!(r"^({end}-?{end}*|({end}({inner}*{end})?\.)+\p{{L}}{{2,}})$");
            let too_long = json!({"type": "string", "pattern": "[^.]{64}|.{256}"});
            return json!({"pattern": name, "not": too_long});
        }
        "uri" if is_strict => {
            r"^(/|[a-z]+://[-.a-zA-Z0-9]+(:[0-9]+)?(/|$))[-/._~?=&a-zA-Z0-9]*$".to_owned()
        }
        "uri" => r"^(/|\*$|[a-zA-Z][-+.a-zA-Z0-9]*:)".to_owned(),
        "email" if is_strict => r"^[-+\w]+(\.[-+\w]+)*@[-\w]+(\.[-\w]+)*$".to_owned(),
        "email" => ".@.".to_owned(),
        "duration" if is_strict => r"^([0-9]{1,6}(ns|us|ms|s|m|h))+$".to_owned(),
        "uuid" => uuid("[0-9a-f]", "[0-9a-f]"),
        "uuid3" => uuid("3", "[0-9a-f]"),
        "uuid4" => uuid("4", "[89ab]"),
        "uuid5" => uuid("5", "[89ab]"),
        "byte" => "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{4})$"
            .to_owned(),
        "duration" => r"(?i)^[-+]?0$|[0-9]\.? *[nuµμmshdw]".to_owned(),
        "hexcolor" => "^#?([0-9a-fA-F]{3}){1,2}$".to_owned(),
        "bsonobjectid" => "^[0-9a-fA-F]{24}$".to_owned(),
        "k8sshortname" => format!("^{label}$"),
        "k8slongname" => format!(r"^{label}(\.{label})*$"),
        _ => return json!({}),
    };
    matching(&pattern)
}
