//! How far a server has to prove who it is.

use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Address, Problem, Result};

/// As in PostgreSQL's own client. Each asks for more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for SslMode {
    type Err = Problem;

    fn from_str(written: &str) -> Result<Self> {
        Ok(match written {
            "disable" => Self::Disable,
            "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => return Err(Problem::Usage("sslmode is disable, prefer, require, verify-ca or verify-full".into())),
        })
    }
}

/// A failure to set up TLS, with the ways forward.
pub(super) fn failure(cause: impl std::fmt::Display) -> Problem {
    Problem::Refused(format!(
        "{cause}; add sslrootcert=FILE to the address to trust a certificate, or sslmode=disable to go without TLS"
    ))
}

/// The certificates that the address names, or else the system's.
pub(super) fn roots(address: &Address) -> Result<Vec<CertificateDer<'static>>> {
    match &address.ca_file {
        _ if address.ssl_mode() < SslMode::VerifyCa => Ok(Vec::new()),
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(|certificates| certificates.collect())
            .map_err(|error| Problem::Usage(format!("cannot read {}: {error}", path.display()))),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

pub(super) fn client_config(address: &Address) -> Result<ClientConfig> {
    let (provider, mut trusted) = (aws_lc_rs::default_provider(), RootCertStore::empty());
    trusted.add_parsable_certificates(roots(address)?);
    let verifier =
        Verifier { mode: address.ssl_mode(), trusted, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Ok(builder.map_err(failure)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    trusted: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(&own, &self.trusted, chain, now, self.algorithms.all)?;
            if self.mode == SslMode::VerifyFull {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
