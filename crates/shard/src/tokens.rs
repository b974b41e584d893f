//! What a word is, for both the token index and `match()`.

/// Calls `visit` with each run of letters and digits in `text`, in lower case.
pub fn for_each_token(text: &str, mut visit: impl FnMut(&str)) {
    for token in text.split(|c: char| !c.is_alphanumeric()).filter(|token| !token.is_empty()) {
        if token.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            visit(token);
        } else {
            visit(&token.to_lowercase());
        }
    }
}
