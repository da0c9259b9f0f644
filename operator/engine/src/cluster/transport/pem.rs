//! The certificates of an authority.

use rustls::pki_types::{CertificateDer, pem::PemObject};

pub(super) fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).flatten();
    let found = Vec::from_iter(found.map(|der| der.to_vec()));
    if found.is_empty() {
        return Err("the certificate authority holds no PEM certificate".to_owned());
    }
    Ok(found)
}
