// A real OpenID Connect provider on loopback: node provider.js PORT REDIRECT_URI SECRET FOLDER.
// It reads FOLDER/scene.json for each request, and notes each code and token that it gives in FOLDER/given.txt.
import { createSign, generateKeyPairSync, randomUUID } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, redirectUri, secret, folder] = process.argv.slice(2);
const scene = () => JSON.parse(readFileSync(`${folder}/scene.json`, "utf8"));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();

// Its own pages fetch a font from another host, so each is replaced.
const html = (body) => `<!doctype html><link rel="icon" href="data:,">${body}`;
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "keelwatch", client_secret: secret, redirect_uris: [redirectUri] }],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username", "groups", "realm_access"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: (use) => {
      const { only_in = use, ...claims } = scene().people[sub];
      return only_in === use ? { sub, ...claims } : { sub };
    },
  }),
  renderError: (context, { error }) => (context.body = html(error)),
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: {
      logoutSource: (context, form) =>
        (context.body = html(`${form}<button form="op.logoutForm" name="logout" value="yes">Sign out</button>`)),
      postLogoutSuccessSource: (context) => (context.body = html("Signed out")),
    },
  },
});

function altered(token, { claims, header, stranger }) {
  const [head, body] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const parts = [{ ...head, ...header }, { ...body, ...claims }];
  const text = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  const signature = createSign("sha256").update(text).sign(stranger ? newKey() : key, "base64url");
  return `${text}.${header?.alg === "none" ? "" : signature}`;
}

async function interact(context) {
  const { who, cancel } = context.query;
  if (!who && !cancel) {
    context.body = html('<form><label>Who <input name="who"></label><button>Sign in</button></form>');
    return;
  }
  let result = { error: "access_denied" };
  if (who) {
    // A second grant in one session would void the codes of the first.
    const { grantId } = await provider.interactionDetails(context.req, context.res);
    const earlier = await provider.Grant.find(grantId);
    const grant = earlier?.accountId === who ? earlier : new provider.Grant({ accountId: who, clientId: "keelwatch" });
    grant.addOIDCScope("openid email profile");
    result = { login: { accountId: who }, consent: { grantId: await grant.save() } };
  }
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

provider.use(async (context, next) => {
  if (context.path.startsWith("/interaction/")) return interact(context);
  await next();
  const { id_token: token, userinfo } = scene();
  if (context.path === "/me" && userinfo) Object.assign(context.body, userinfo);
  if (context.path !== "/token" || !context.body.id_token) return;
  if (token) context.body.id_token = altered(context.body.id_token, token);
  const { code, code_verifier } = context.oidc.params;
  const given = [code, code_verifier, context.body.id_token, context.body.access_token];
  appendFileSync(`${folder}/given.txt`, `${given.join("\n")}\n`);
});
provider.listen(Number(port), "127.0.0.1");
