use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::support::{Server, eventually, shop};

/// An issuer on loopback, with one key at a time.
struct Issuer {
    url: String,
    key: Mutex<(String, EncodingKey)>,
}

fn new_key(id: &str) -> (String, EncodingKey) {
    let arguments = ["genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"];
    let pem = std::process::Command::new("openssl").args(arguments).output().unwrap().stdout;
    (id.to_owned(), EncodingKey::from_ec_pem(&pem).unwrap())
}

impl Issuer {
    fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer =
            Arc::new(Self { url: format!("http://{}", listener.local_addr().unwrap()), key: new_key("first").into() });
        let serving = issuer.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head: Vec<_> =
                    stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = std::io::read_to_string(stream.by_ref().take(length.unwrap_or(0))).unwrap();
                let answer = serving.answer(head[0].split(' ').nth(1).unwrap(), &body);
                write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{answer}").unwrap();
            }
        });
        issuer
    }

    fn answer(&self, path: &str, form: &str) -> Value {
        let at = |path| format!("{}/{path}", self.url);
        match path {
            "/keys" => {
                let (id, key) = &*self.key.lock().unwrap();
                let mut jwk = Jwk::from_encoding_key(key, Algorithm::ES256).unwrap();
                jwk.common.key_id = Some(id.clone());
                json!({"keys": [jwk, {"kty": "oct", "kid": "shared", "k": URL_SAFE_NO_PAD.encode([7; 32])}]})
            }
            "/token" if form.contains("code=good&code_verifier=proof") => {
                json!({"id_token": self.sign(json!({"aud": "page"}))})
            }
            "/token" => json!({"error": "invalid_grant"}),
            _ => {
                json!({"issuer": self.url, "jwks_uri": at("keys"), "authorization_endpoint": at("login"), "token_endpoint": at("token")})
            }
        }
    }

    fn claims(&self, changes: Value) -> Value {
        let exp = jsonwebtoken::get_current_timestamp() + 600;
        let mut claims = json!({"iss": self.url, "aud": "shardmill", "sub": "ann", "exp": exp, "groups": ["sales"]});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims
    }

    fn sign(&self, changes: Value) -> String {
        sign(Algorithm::ES256, &self.key.lock().unwrap(), &self.claims(changes))
    }
}

fn sign(algorithm: Algorithm, (id, key): &(String, EncodingKey), claims: &Value) -> String {
    let mut header = Header::new(algorithm);
    header.kid = Some(id.clone());
    jsonwebtoken::encode(&header, claims, key).unwrap()
}

#[test]
fn jwts_are_checked_and_their_groups_give_teams() {
    let (sandbox, issuer) = (shop(), Issuer::start());
    let teams = "[teams.sellers]\ngroups = ['sales']\ndatasets.orders = {}";
    sandbox.write(
        "access.toml",
        format!("[oidc]\nissuer = '{}'\naudience = 'shardmill'\nclient_id = 'page'\n{teams}", issuer.url),
    );
    let server = Server::start(&sandbox, &["--access", "access.toml"]);
    let status = |token: &str| server.query(token, "select count(*) from orders").status;
    let good = issuer.sign(json!({}));
    assert_eq!(status(&good), 200);
    assert_eq!(server.connect(&good).unwrap().run("select current_user").unwrap(), ["ann"]);
    assert_eq!(status(&issuer.sign(json!({"groups": ["sellers"]}))), 404);

    let now = jsonwebtoken::get_current_timestamp();
    for change in [
        json!({"iss": "https://other.example"}),
        json!({"aud": "other"}),
        json!({"exp": now - 5}),
        json!({"exp": null}),
        json!({"nbf": now + 500}),
    ] {
        assert_eq!(status(&issuer.sign(change.clone())), 401, "{change}");
    }
    let claims = issuer.claims(json!({}));
    let with_secret =
        |id: &str| sign(Algorithm::HS256, &(id.to_owned(), EncodingKey::from_secret(&[7; 32]).unwrap()), &claims);
    let unsigned =
        format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims.to_string()));
    for token in
        [with_secret("first"), with_secret("shared"), unsigned, sign(Algorithm::ES256, &new_key("first"), &claims)]
    {
        assert_eq!(status(&token), 401, "{token}");
    }

    assert_eq!(server.get("", "/v1/me").json()["login"]["oidc"]["client_id"], "page");
    let log_in = |code| {
        server.post("", "/v1/login", json!({"code": code, "code_verifier": "proof", "redirect_uri": server.url}))
    };
    assert_eq!(status(log_in("good").json()["token"].as_str().unwrap()), 200);
    log_in("bad").is_error(401, "login");

    let withdrawn = issuer.sign(json!({"sub": "bob"}));
    *issuer.key.lock().unwrap() = new_key("second");
    eventually(|| status(&issuer.sign(json!({}))) == 200);
    assert_eq!(status(&withdrawn), 401);
}
