//! Chooses the proxy by the rules of Go's `httpproxy`, which kubectl follows.
//!
//! hyper-util's `Matcher` follows curl. It knows no port and no `*.` in `NO_PROXY`, and lets
//! `.example.com` cover `example.com`, so it would choose another way to some clusters.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// A kubeconfig's `proxy-url` holds whatever the variables say.
pub fn choose(
    server: &Uri,
    configured: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    if let Some(url) = configured {
        return parse(&url, "the cluster's proxy-url").map(Some);
    }
    let either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|text| !text.is_empty())
    };
    let (name, usual_port) = match server.scheme_str() {
        Some("https") => ("HTTPS_PROXY", 443),
        _ => ("HTTP_PROXY", 80),
    };
    let host = server.host().unwrap_or_default().to_lowercase();
    let (host, port) = (unbracketed(&host), server.port_u16().unwrap_or(usual_port));
    let is_loopback = host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let mut exceptions = exceptions.split(',').map(str::trim);
    let is_direct =
        is_loopback || host == "localhost" || exceptions.any(|item| covers(item, host, port));
    let url = either_case(name).filter(|_| !is_direct);
    url.map(|url| parse(&url, name)).transpose()
}

/// The proxy's host and port, which may be shown.
pub fn address(url: &Uri) -> &str {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    authority.rsplit('@').next().unwrap_or_default()
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

/// Whether one item of `NO_PROXY` covers the server.
fn covers(item: &str, host: &str, port: u16) -> bool {
    let ip = host.parse::<IpAddr>().ok();
    if let Ok(network) = item.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let name = match item.rsplit_once(':') {
        _ if item == "*" => return true,
        // The colons of an IPv6 address set off no port.
        Some((name, _)) if name.contains(':') && !name.ends_with(']') => item,
        Some((name, wanted)) if wanted.parse() == Ok(port) => name,
        Some(_) => return false,
        None => item,
    };
    if let Some(ip) = ip {
        return unbracketed(name).parse() == Ok(ip);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

/// `source` names the URL in errors, since the URL itself can hold a password.
fn parse(url: &str, source: &str) -> Result<Uri, String> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    let scheme = scheme.to_lowercase();
    let (user, host) = rest.rsplit_once('@').unwrap_or(("", rest));
    let host = host.split('/').next().unwrap_or_default();
    let usual_port = match &*scheme {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" if user.is_empty() => 1080,
        "socks5" | "socks5h" => {
            return Err(format!(
                "{source} has a password for a SOCKS proxy, which restow cannot send"
            ));
        }
        _ => return Err(format!("{source} is not an http, https or socks5 URL")),
    };
    let invalid = || format!("{source} is not a valid URL");
    // Otherwise a part of the password would be taken for the host, and shown.
    if user.contains(['/', '?', '#']) {
        return Err(invalid());
    }
    let user = match user.replace('@', "%40") {
        user if user.is_empty() => user,
        user if user.contains(':') => format!("{user}@"),
        user => format!("{user}:@"),
    };
    let (name, port) = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((name, port)) => (name, port.parse::<u16>().map_err(|_| invalid())?),
        None => (host, usual_port),
    };
    let url = format!("{scheme}://{user}{name}:{port}").parse().ok();
    url.filter(|_| !name.is_empty()).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |wanted: &str| {
            let found = variables.iter().find(|(name, _)| *name == wanted);
            found.map(|(_, value)| (*value).to_owned())
        };
        let chosen = choose(&server.parse().unwrap(), None, variable)?;
        Ok(chosen.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("https://api.example.com", "example.com", true),
            ("https://example.com", "other, EXAMPLE.com,", true),
            ("https://example.com", ".example.com", false),
            ("https://api.example.com", "*.example.com", true),
            ("https://badexample.com", "example.com", false),
            ("https://example.com:6443", "example.com:6443", true),
            ("https://example.com", "example.com:6443", false),
            ("https://example.com", ",, not a name,:443", false),
            ("https://10.1.2.3", "10.0.0.0/8", true),
            ("https://10.1.2.3", "10.1.2.3:443", true),
            ("https://10.1.2.3", "10.1.2.4,2.3", false),
            ("https://10.1.2.3", "a,*", true),
            ("https://[fd00::1]", "fd00::1", true),
            ("https://[fd00::1]", "[fd00::1]:443", true),
            ("https://[fd00::1]", "fd00::/8", true),
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://localhost", "", true),
        ] {
            let proxy = proxy_for(server, &[("https_proxy", "p"), ("no_proxy", no_proxy)]);

            assert_eq!(proxy.unwrap().is_none(), is_direct, "{server} {no_proxy}");
        }
    }

    #[test]
    fn the_variable_goes_by_the_servers_scheme_and_the_kubeconfig_beats_it() {
        let both = [
            ("HTTPS_PROXY", "me:p@ss@a:1/"),
            ("HTTP_PROXY", "socks5://b"),
        ];
        let server = "https://127.0.0.1".parse().unwrap();

        let configured = choose(&server, Some("http://c".into()), |_| Some("*".into()));

        assert_eq!(
            ["https://x", "http://x"].map(|server| proxy_for(server, &both).unwrap().unwrap()),
            ["http://me:p%40ss@a:1/", "socks5://b:1080/"]
        );
        assert_eq!(address(&configured.unwrap().unwrap()), "c:80");
    }

    #[test]
    fn a_url_that_cannot_be_used_is_named_and_not_shown() {
        for url in [
            "ftp://me:secret@a",
            "socks5://me:secret@a",
            "http://me:secret/x@a",
            "http://me:secret",
            "http://me:secret @a",
            "http://me:secret@",
        ] {
            let error = proxy_for("https://x", &[("HTTPS_PROXY", url)]).unwrap_err();

            assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"));
        }
    }
}
