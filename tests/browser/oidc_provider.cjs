// A certified OpenID Connect provider, with its own sign-in page, which takes any name and password.
const [port, redirect] = process.argv.slice(2);

import(require.resolve("oidc-provider")).then(({ default: Provider }) => {
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: "rewardlab", client_secret: "$made-up", redirect_uris: [redirect] }],
    claims: { profile: ["preferred_username"], email: ["email"] },
    pkce: { required: () => true },
    findAccount: (_, id) => ({
      accountId: id,
      claims: () => ({ sub: id, preferred_username: id.split("#")[0], email: "admin@example.org" }),
    }),
  });
  provider.listen(port, "127.0.0.1");
});
