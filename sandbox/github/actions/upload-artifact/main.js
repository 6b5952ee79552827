const fs = require("fs");
const path = require("path");
const { artifactService, input, request, run, workspace } = require("./toolkit");

run(async () => {
  const source = path.resolve(workspace, input("path"));
  const isFolder = fs.existsSync(source) && fs.statSync(source).isDirectory();
  const top = isFolder ? source : path.dirname(source);
  const files = {};
  for (const name of isFolder ? fs.readdirSync(source, { recursive: true }) : [path.basename(source)]) {
    const file = path.join(top, name);
    if (fs.existsSync(file) && fs.statSync(file).isFile()) files[name] = fs.readFileSync(file, "base64");
  }
  if (Object.keys(files).length === 0) {
    console.log(`::warning::No files were found with the provided path: ${input("path")}.`);
    return;
  }
  const created = await artifactService("CreateArtifact", input("name"));
  await request("PUT", created.signed_upload_url, {}, JSON.stringify(files));
  await artifactService("FinalizeArtifact", input("name"));
});
