// An OpenID Connect issuer that logs in whoever comes, and checks PKCE.

import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

export async function startIssuer(claims) {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  let asked;
  const idToken = () => {
    const parts = [
      { alg: "ES256" },
      { iss: url, aud: asked.get("client_id"), exp: Math.floor(Date.now() / 1000) + 600, ...claims },
    ];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    return `${signed}.${sign("sha256", Buffer.from(signed), { key: privateKey, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
  };
  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, url);
    const send = (body) => response.end(JSON.stringify(body));
    if (pathname === "/keys") return send({ keys: [publicKey.export({ format: "jwk" })] });
    if (pathname === "/authorize") {
      asked = searchParams;
      return response
        .writeHead(302, { location: `${asked.get("redirect_uri")}?code=granted&state=${asked.get("state")}` })
        .end();
    }
    if (pathname === "/token") {
      const form = new URLSearchParams(await text(request));
      const challenge = createHash("sha256").update(form.get("code_verifier")).digest("base64url");
      const fits = challenge === asked.get("code_challenge") && form.get("redirect_uri") === asked.get("redirect_uri");
      return fits ? send({ id_token: idToken() }) : response.writeHead(400).end();
    }
    send({
      issuer: url,
      jwks_uri: `${url}/keys`,
      authorization_endpoint: `${url}/authorize`,
      token_endpoint: `${url}/token`,
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  server.on("connection", (socket) => socket.unref()).unref();
  const url = `http://127.0.0.1:${server.address().port}`;
  return url;
}
