console.log(`${process.execPath} got ${JSON.stringify(process.env["INPUT_ODD-NAME"])}`);
require("fs").appendFileSync(process.env.GITHUB_OUTPUT, "said=script\n");
