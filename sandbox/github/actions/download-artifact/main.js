const fs = require("fs");
const path = require("path");
const { artifactService, input, request, run, workspace } = require("./toolkit");

// As with the real action, files lose their permissions.
run(async () => {
  const found = await artifactService("GetSignedArtifactURL", input("name"));
  for (const [name, content] of Object.entries(JSON.parse(await request("GET", found.signed_url)))) {
    const file = path.resolve(workspace, input("path"), name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, content, { encoding: "base64", mode: 0o644 });
  }
});
