//! `<openSSL>`: certificates for the secure ports, and whom to trust when connecting.

use std::path::Path;
use std::sync::Arc;

use pando_types::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::config::Element;

/// Where Linux distributions keep the authorities that they trust.
const SYSTEM_BUNDLES: &[&str] =
    &["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

#[derive(Clone)]
pub struct Tls {
    /// Present if a secure port is configured. It offers no ALPN protocol.
    pub server: Option<Arc<ServerConfig>>,
    pub client: Arc<ClientConfig>,
}

impl Tls {
    /// For a program without a configuration: it trusts the system's authorities and those in `ca_file`, or else anyone.
    pub fn system_client(ca_file: Option<&Path>, trusts_all: bool) -> Result<Arc<ClientConfig>> {
        let ca_file = ca_file.map(|file| ("caConfig", file.display().to_string()));
        let leaves = ca_file.into_iter().chain(trusts_all.then(|| ("verificationMode", "none".to_owned())));
        client(&Element::holding(leaves)).map(Arc::new)
    }

    /// The server's files are read only if it `serves` TLS: stock configurations name files that don't exist.
    pub(crate) fn read(root: &Element, serves: bool) -> Result<Self> {
        let side = |name| root.child("openSSL").and_then(|both| both.child(name));
        let server = match side("server") {
            _ if !serves => None,
            Some(element) => Some(Arc::new(server(element)?)),
            None => return Err(root.mistake("a secure port needs <openSSL><server>")),
        };
        Ok(Self { server, client: Arc::new(client(side("client").unwrap_or(root))?) })
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no tool beyond a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn server(element: &Element) -> Result<ServerConfig> {
    let (chain, key) = identity(element)?.ok_or_else(|| element.mistake("<certificateFile> is missing"))?;
    let verifier = if matches!(element.text_of("verificationMode").as_deref(), Some("strict" | "once")) {
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(authorities(element)?), provider());
        builder.build().map_err(|error| element.mistake(error))?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(|error| element.mistake(error))
}

fn client(element: &Element) -> Result<ClientConfig> {
    let handler = element.child("invalidCertificateHandler").and_then(|handler| handler.text_of("name"));
    let trusts_all = element.text_of("verificationMode").as_deref() == Some("none")
        || handler.as_deref() == Some("AcceptCertificateHandler");
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| element.mistake(error))?;
    let builder = match trusts_all {
        true => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(provider()))),
        false => builder.with_root_certificates(authorities(element)?),
    };
    match identity(element)? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| element.mistake(error)),
        None => Ok(builder.with_no_client_auth()),
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    certificates.map_err(|error| format!("cannot read {}: {error}", file.display()))
}

fn identity(element: &Element) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
    let Some(file) = element.child("certificateFile") else { return Ok(None) };
    let chain = certificates(&file.path()).map_err(|error| file.mistake(error))?;
    let key_file = element.child("privateKeyFile").unwrap_or(file);
    let key = PrivateKeyDer::from_pem_file(key_file.path()).map_err(|error| key_file.mistake(error))?;
    Ok(Some((chain, key)))
}

fn authorities(element: &Element) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    if let Some(file) = element.child("caConfig") {
        store.add_parsable_certificates(certificates(&file.path()).map_err(|error| file.mistake(error))?);
    }
    if element.flag("loadDefaultCAFile", true)? {
        let bundle = SYSTEM_BUNDLES.iter().find_map(|bundle| certificates(Path::new(bundle)).ok());
        store.add_parsable_certificates(bundle.unwrap_or_default());
    }
    Ok(store)
}

/// Encrypts without asking who the other side is, which is what `<verificationMode>none` asks for.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
