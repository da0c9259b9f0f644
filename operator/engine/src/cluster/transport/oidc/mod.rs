//! The auth provider `oidc`. An issuer may take each refresh token only once, so one is spent only
//! where its successor can be saved for kubectl. The client library would keep that in memory.

mod issuer;
mod saved_user;

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::Value;

pub use self::saved_user::SavedUser;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// As in client-go, since clocks differ.
const EXPIRES_EARLY_BY: f64 = 10.0;

/// The `config` of the auth provider.
type Settings = HashMap<String, String>;

/// An OIDC token that has not expired, and how long it has left.
pub struct IdToken {
    pub text: String,
    /// Zero once it has expired.
    pub lifetime: Duration,
}

impl IdToken {
    fn parse(text: &str) -> Result<Self, String> {
        let expiry = text.split('.').nth(1).and_then(|claims| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('='));
            serde_json::from_slice::<Value>(&json.ok()?).ok()?["exp"].as_f64()
        });
        let expiry = expiry.ok_or("the oidc id-token is not a JWT with an expiry")?;
        let left = expiry - EXPIRES_EARLY_BY - Timestamp::now().as_duration().as_secs_f64();
        Ok(Self {
            text: text.to_owned(),
            lifetime: Duration::try_from_secs_f64(left.max(0.0)).unwrap_or(Duration::MAX),
        })
    }

    fn unless_expired(settings: &Settings) -> Result<Option<Self>, String> {
        let token = setting(settings, ID_TOKEN).map(Self::parse).transpose()?;
        Ok(token.filter(|token| !token.lifetime.is_zero()))
    }
}

/// To kubectl an empty text is an absent one.
fn setting<'s>(settings: &'s Settings, key: &str) -> Option<&'s str> {
    let text = settings.get(key).map(String::as_str);
    text.filter(|text| !text.is_empty())
}

pub async fn id_token(settings: Settings, user: Option<SavedUser>) -> Result<IdToken, String> {
    if let Some(token) = IdToken::unless_expired(&settings)? {
        return Ok(token);
    }
    // The request that needs the token can be given up, and the run can end. A blocking task is
    // finished all the same, so the issuer's reply is always saved.
    let refreshing = move || refresh(&user.ok_or("no file has the user")?);
    let refreshed = tokio::task::spawn_blocking(refreshing).await;
    let refreshed = refreshed.unwrap_or_else(|_| Err("the refresh was cut short".to_owned()));
    refreshed.map_err(|cause| {
        format!(
            "the oidc id-token has expired, and cannot be refreshed: {cause}. Log in again, or \
             run any kubectl command, which saves a new one"
        )
    })
}

fn refresh(user: &SavedUser) -> Result<IdToken, String> {
    let (_turn, settings) = user.open_to_refresh()?;
    // Someone else may have refreshed it meanwhile.
    if let Some(token) = IdToken::unless_expired(&settings)? {
        return Ok(token);
    }
    let spent = setting(&settings, REFRESH_TOKEN).ok_or("the user has no refresh-token")?;
    let issued = issuer::exchange(&settings, spent)?;
    let tokens = [
        (REFRESH_TOKEN, &issued.refresh_token),
        (ID_TOKEN, &issued.id_token),
    ];
    let tokens = tokens
        .into_iter()
        .filter_map(|(key, token)| Some((key, token.as_deref().filter(|it| !it.is_empty())?)));
    user.save(spent, &Vec::from_iter(tokens))?;
    IdToken::parse(&issued.id_token.ok_or("the issuer gave no id-token")?)
}
