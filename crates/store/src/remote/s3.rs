//! An S3 client from the `AWS_*` variables.

use std::collections::HashMap;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, S3ConditionalPut};
use object_store::{ClientConfigKey, RetryConfig};

const INSTANCE_CREDENTIALS: &str = "SHARDMILL_INSTANCE_CREDENTIALS";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialsError {
    #[error(
        "there are no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {INSTANCE_CREDENTIALS}=true \
         to use the role of this instance or container, or AWS_SKIP_SIGNATURE=true for a public bucket"
    )]
    Missing,
    #[error("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not just one")]
    Half,
    #[error("{INSTANCE_CREDENTIALS} asks for the instance's role, but AWS_EC2_METADATA_DISABLED forbids that")]
    Forbidden,
}

/// Nothing is contacted.
pub fn configure(bucket: &str, variables: &HashMap<String, String>) -> Result<AmazonS3Builder, CredentialsError> {
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(120), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new().with_config(Key::Client(ClientConfigKey::Timeout), "120s");
    for (name, value) in variables.iter().filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()) {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, value);
        }
    }
    let is_on =
        |name: &str| variables.get(name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    let has = |key| builder.get_config_value(&key).is_some();
    let has_other_role = (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile));
    // Left without keys, the client would ask the instance metadata address by itself.
    builder = match (has(Key::AccessKeyId), has(Key::SecretAccessKey)) {
        (true, true) => builder,
        (true, false) | (false, true) => return Err(CredentialsError::Half),
        _ if is_on("AWS_SKIP_SIGNATURE") => builder.with_access_key_id("").with_secret_access_key(""),
        _ if !is_on(INSTANCE_CREDENTIALS) => return Err(CredentialsError::Missing),
        _ if is_on("AWS_EC2_METADATA_DISABLED") && !has_other_role => return Err(CredentialsError::Forbidden),
        _ => builder,
    };
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint));
    let endpoint = endpoint.map(|url| if url.contains("://") { url } else { format!("https://{url}") });
    if let Some(endpoint) = endpoint {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_config(Key::S3Endpoint, endpoint);
    }
    // Commits rest on the conditional put, so no variable may turn it off.
    builder = builder.with_conditional_put(S3ConditionalPut::ETagMatch);
    builder = builder.with_http_connector(super::moving::ConditionalDeletes);
    Ok(builder.with_bucket_name(bucket).with_retry(retry).with_disable_bulk_delete(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(variables: &[(&str, &str)]) -> Option<CredentialsError> {
        configure("b", &variables.iter().map(|&(name, value)| (name.into(), value.into())).collect()).err()
    }

    #[test]
    fn a_role_is_used_only_when_asked_for() {
        let (container, asked) = (("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/x"), (INSTANCE_CREDENTIALS, "true"));
        let disabled = ("AWS_EC2_METADATA_DISABLED", "true");
        assert_eq!(refusal(&[]), Some(CredentialsError::Missing));
        assert_eq!(refusal(&[container, (INSTANCE_CREDENTIALS, "false")]), Some(CredentialsError::Missing));
        assert_eq!(
            refusal(&[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")]),
            Some(CredentialsError::Missing)
        );
        assert_eq!(refusal(&[("AWS_ACCESS_KEY_ID", "k"), asked]), Some(CredentialsError::Half));
        assert_eq!(refusal(&[asked, disabled]), Some(CredentialsError::Forbidden));
        assert_eq!(refusal(&[asked, disabled, container]), None);
        assert_eq!(refusal(&[asked]), None);
    }
}
