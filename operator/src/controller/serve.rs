//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, routing::get};
use http::{StatusCode, header};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// `[::]` takes both IPv6 and IPv4, and IPv4 alone on a node that has no IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    TcpListener::from_std(with_fallback(address, bind)?.into())
}

fn with_fallback<T>(address: SocketAddr, bind: fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let is_any_ipv6 = address.is_ipv6() && address.ip().is_unspecified();
    match bind(address) {
        Err(error) if is_any_ipv6 && error.kind() != io::ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(128)?;
    Ok(socket)
}

pub async fn serve(
    listener: TcpListener,
    registry: Registry,
    ready: Arc<AtomicBool>,
) -> io::Result<()> {
    let metrics = async move || {
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        text.map(|text| ([(header::CONTENT_TYPE, TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = async move || match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "waiting for the first lists of CRDs and restow's resources\n",
        ),
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"));
    axum::serve(listener, routes.route("/readyz", get(readiness))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_address_for_all_interfaces_falls_back_to_ipv4() {
        let without_ipv6 = |address: SocketAddr| match address.is_ipv6() {
            true => Err(io::ErrorKind::Unsupported.into()),
            false => Ok(address.to_string()),
        };
        let bound = |address: &str| with_fallback(address.parse().unwrap(), without_ipv6).ok();

        assert_eq!(bound("[::]:8080").as_deref(), Some("0.0.0.0:8080"));
        assert_eq!(bound("[::1]:8080"), None);
    }
}
