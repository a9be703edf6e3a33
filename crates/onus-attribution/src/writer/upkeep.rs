//! What the writer's operator does beside serving: a first configuration, a new signing key, a restored store.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use onus_core::json::{Value, json};
use onus_core::{Code, Error, Result};
use onus_ledger::Ledger;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

use super::config::Config;
use crate::checkpoint::VerifierKey;
use crate::notary::{self, Loss};

const DEVELOPMENT_ISSUER: &str = "https://onus-development.invalid";
const TOKEN_SECONDS: i64 = 30 * 24 * 3600;

pub struct Development {
    pub config: PathBuf,
    pub token: PathBuf,
    /// The identity of a proxy that listens.
    pub proxy_svid: PathBuf,
    pub socket: PathBuf,
}

const PROXY: &str = "spiffe://onus-development.invalid/proxy";

/// Makes a key, writes its public half and one token that it signs, and forgets it.
fn issue(mut claims: Value, purpose: &str, keys_file: &Path, token_file: &Path) -> Result<()> {
    let (algorithm, random) = (
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        ring::rand::SystemRandom::new(),
    );
    let failed = || Error::not_evaluable(Code::Io, "the system gave no random bytes for a key");
    let secret = EcdsaKeyPair::generate_pkcs8(algorithm, &random).map_err(|_| failed())?;
    let pair =
        EcdsaKeyPair::from_pkcs8(algorithm, secret.as_ref(), &random).map_err(|_| failed())?;
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    // The public key is one byte for its form, and then the two coordinates.
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    let key = json!({"kty": "EC", "crv": "P-256", "kid": "development", "use": purpose, "x": encode(x), "y": encode(y)});
    (claims["aud"], claims["exp"]) = (
        json!("onus"),
        json!(jiff::Timestamp::now().as_second() + TOKEN_SECONDS),
    );
    let signed = [json!({"alg": "ES256", "kid": "development"}), claims]
        .map(|part| encode(part.to_string().as_bytes()))
        .join(".");
    let signature = pair
        .sign(&random, signed.as_bytes())
        .map_err(|_| failed())?;
    onus_files::write(keys_file, json!({"keys": [key]}).to_string().as_bytes())?;
    onus_files::write_private(token_file, |file| {
        Ok(writeln!(file, "{signed}.{}", encode(signature.as_ref()))?)
    })
}

/// Writes a configuration in which one user has every part.
pub fn init(folder: &Path, principal: &str, uid: u32) -> Result<Development> {
    let folder = std::path::absolute(folder)?;
    let made = Development {
        config: folder.join("writer.toml"),
        token: folder.join("token"),
        proxy_svid: folder.join("proxy.svid"),
        socket: folder.join("writer.sock"),
    };
    if made.config.exists() {
        return Err(
            Error::refused(Code::Exists, format!("{} exists", made.config.display()))
                .hint("name another folder"),
        );
    }
    onus_files::private::create_folder(&folder)?;
    let claims = json!({"iss": DEVELOPMENT_ISSUER, "sub": principal, "act": {"sub": "agent"}});
    issue(claims, "sig", &folder.join("issuer.json"), &made.token)?;
    issue(
        json!({"sub": PROXY}),
        "jwt-svid",
        &folder.join("bundle.json"),
        &made.proxy_svid,
    )?;
    let config = format!(
        "# For development: the agent's user also runs the writer and vouches for inputs, so this log proves nothing to others.\n\
         store = \"ledger\"\nsocket = \"writer.sock\"\nsigning_key = \"signing.key\"\naudience = \"onus\"\n\
         checkpoints = {{ sink = \"checkpoints\" }}\n\n\
         [[issuer]]\nname = \"{DEVELOPMENT_ISSUER}\"\nkeys = \"issuer.json\"\nalgorithms = [\"ES256\"]\n\n\
         [[trust_domain]]\nname = \"onus-development.invalid\"\nkeys = \"bundle.json\"\n\n\
         [[workload]]\nname = \"proxy\"\nspiffe_id = \"{PROXY}\"\nrights = [\"relay\", \"ingress\"]\n\n\
         [[workload]]\nname = \"agent\"\nuser = {uid}\nrights = [\"act\", \"ingress\", \"read\"]\n"
    );
    onus_files::write(&made.config, config.as_bytes())?;
    Ok(made)
}

/// Gives the new verifier key, and the file that lists it with all earlier ones.
pub fn rotate(config_file: &Path) -> Result<(VerifierKey, PathBuf)> {
    let config = Config::read(config_file)?;
    let ledger = Ledger::open(config.place()?)?;
    notary::rotate(
        ledger.must_exist()?,
        &config.signing_key,
        &config.checkpoints.sink,
    )
}

/// Lets the writer go on from a store that lacks what the newest checkpoints cover. `state` puts the loss into the log
/// before any checkpoint is moved, so that no failure leaves a loss unstated.
pub fn restore<T>(
    config_file: &Path,
    state: impl FnOnce(&Ledger, &Loss) -> Result<T>,
) -> Result<(T, Loss)> {
    let config = Config::read(config_file)?;
    let ledger = Ledger::open(config.place()?)?;
    let loss = notary::loss(ledger.must_exist()?, &config.checkpoints.sink)?;
    let stated = state(&ledger, &loss)?;
    loss.set_checkpoints_aside()?;
    Ok((stated, loss))
}
