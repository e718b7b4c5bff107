//! TLS 1.3 with pinned certificates: a peer is a role if `cluster.toml` lists its certificate there.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::cipher_suite::{
    TLS13_AES_128_GCM_SHA256, TLS13_CHACHA20_POLY1305_SHA256,
};
use rustls::crypto::ring::kx_group;
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme, SupportedCipherSuite,
};

use crate::{Cluster, Error, Identity};

const HTTP_2: &[u8] = b"h2";

/// AWS-LC's AES-GCM is the faster with AVX-512, which `ring` does not use, and `ring`'s without.
fn aes_gcm() -> SupportedCipherSuite {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("vaes") && is_x86_feature_detected!("avx512vl") {
        return rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
    }
    TLS13_AES_128_GCM_SHA256
}

#[allow(deprecated, reason = "`ring` has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![aes_gcm(), TLS13_CHACHA20_POLY1305_SHA256];
    // X25519 is as strong as the cipher and the certificates. A listener that also had P-384 would
    // insist on it, and that takes milliseconds for each handshake.
    let kx_groups = vec![kx_group::X25519];
    Arc::new(CryptoProvider {
        cipher_suites,
        kx_groups,
        ..rustls::crypto::ring::default_provider()
    })
}

/// Accepts the certificates of one role, or of any.
#[derive(Debug)]
struct Pinned {
    cluster: Arc<Cluster>,
    role: Option<String>,
    provider: Arc<CryptoProvider>,
}

impl Pinned {
    fn check(&self, certificate: &CertificateDer) -> Result<(), rustls::Error> {
        match self.cluster.owner(certificate) {
            Some(owner) if self.role.as_ref().is_none_or(|role| role == owner) => Ok(()),
            _ => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls13_signature(
                message,
                certificate,
                signed,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}

/// The settings for dialling `role`.
pub fn client_config(
    cluster: &Arc<Cluster>,
    identity: &Identity,
    role: &str,
) -> Result<Arc<ClientConfig>, Error> {
    let pinned = Pinned { cluster: cluster.clone(), role: Some(role.into()), provider: provider() };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::setup)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned));
    let mut config = builder
        .with_client_auth_cert(vec![identity.certificate.clone()], identity.key()?)
        .map_err(Error::setup)?;
    config.alpn_protocols = vec![HTTP_2.into()];
    config.enable_sni = false;
    // A resumed session would skip the check of the certificate.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

/// The settings for accepting any role of the cluster.
pub fn server_config(
    cluster: &Arc<Cluster>,
    identity: &Identity,
) -> Result<Arc<ServerConfig>, Error> {
    let pinned = Pinned { cluster: cluster.clone(), role: None, provider: provider() };
    let builder = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::setup)?;
    let builder = builder.with_client_cert_verifier(Arc::new(pinned));
    let mut config = builder
        .with_single_cert(vec![identity.certificate.clone()], identity.key()?)
        .map_err(Error::setup)?;
    config.alpn_protocols = vec![HTTP_2.into()];
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
