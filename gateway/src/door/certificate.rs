//! A listener's certificate, which is taken up again when its files change.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::config::{Tls, read_text};

pub(crate) struct Certificate {
    files: Tls,
    current: ArcSwap<CertifiedKey>,
}

impl Certificate {
    pub(crate) fn load(files: &Tls) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            current: ArcSwap::from_pointee(pair(files, chain(&files.cert_file)?)?),
            files: files.clone(),
        }))
    }

    /// Half of a renewal, or a broken one, leaves the old certificate in use.
    pub(crate) fn reload(&self) -> Result<()> {
        let chain = chain(&self.files.cert_file)?;
        if chain != self.current.load().cert {
            self.current.store(Arc::new(pair(&self.files, chain)?));
        }
        Ok(())
    }
}

/// The certificates in a PEM file, of which there is at least one.
pub(crate) fn chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    ensure!(!chain.is_empty(), "{} must be PEM, with BEGIN CERTIFICATE", path.display());
    Ok(chain)
}

fn pair(files: &Tls, chain: Vec<CertificateDer<'static>>) -> Result<CertifiedKey> {
    let (key_file, cert_file) = (files.key_file.display(), files.cert_file.display());
    let key = PrivateKeyDer::from_pem_slice(read_text(&files.key_file)?.as_bytes()).ok();
    let key = key.with_context(|| format!("{key_file} must be a PEM private key with no passphrase"))?;
    CertifiedKey::from_der(chain, key, &default_provider())
        .with_context(|| format!("{key_file} is not the key of the first certificate in {cert_file}"))
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.files.cert_file.fmt(out)
    }
}
