//! The string formats that the API server checks.
//!
//! Go's parsers are more lenient than the standards, so most formats are stated here as a pattern
//! that everything matches which the server takes.

use serde_json::{Value, json};

/// Says that restow cannot check a format as the server does.
pub struct Unsupported;

/// `None` for a format that the server ignores.
pub fn as_json_schema(format: &str) -> Option<Result<Value, Unsupported>> {
    let uuid = |version: &str, variant: &str| {
        let hex = "[0-9a-f]";
        format!(
            "(?i)^{hex}{{8}}-?{hex}{{4}}-?{version}{hex}{{3}}-?{variant}{hex}{{3}}-?{hex}{{12}}$"
        )
    };
    let byte = "0*(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})";
    let ipv4 = format!(r"({byte}\.){{3}}{byte}");
    let label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    let pattern = match format.replace('-', "").as_str() {
        "date" | "ipv6" => return Some(Ok(json!({"format": format.replace('-', "")}))),
        "datetime" => return Some(Ok(json!({"format": "date-time"}))),
        "isbn" | "isbn10" | "isbn13" | "creditcard" | "ssn" | "rgbcolor" => {
            return Some(Err(Unsupported));
        }
        "ipv4" => format!("(^|:){ipv4}$"),
        "cidr" => format!("^({ipv4}/0*(3[0-2]|[12]?[0-9])|[0-9a-fA-F:.]*:[0-9a-fA-F:.]*/[0-9]+)$"),
        "mac" => {
            r"(?i)^(([0-9a-f]{2}[-:]){5,}[0-9a-f]{2}|([0-9a-f]{4}\.){2,}[0-9a-f]{4})$".to_owned()
        }
        "hostname" => {
            let [end, inner] = [r"[\p{L}\p{S}0-9]", r"[-\p{L}\p{S}0-9]"];
            format!(r"^({end}-?{end}*|({end}({inner}*{end})?\.)+\p{{L}}{{2,}})$")
        }
        "uri" => r"^(/|\*$|[a-zA-Z][-+.a-zA-Z0-9]*:)".to_owned(),
        "email" => ".@.".to_owned(),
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
        _ => return None,
    };
    Some(Ok(json!({"pattern": pattern})))
}
