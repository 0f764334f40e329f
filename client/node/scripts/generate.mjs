// Writes src/generated/ from proto/: the messages' types, and the schema that encodes them.
// It needs only JavaScript, so the package installs from a git URL without protoc.
import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";

const protoFolder = fileURLToPath(new URL("../../../proto", import.meta.url));
const outputFolder = fileURLToPath(new URL("../src/generated", import.meta.url));
const files = ["gpuyard/v1", "gpuyard/onnx/v1"].flatMap((folder) =>
  readdirSync(join(protoFolder, folder)).map((file) => `${folder}/${file}`),
);

rmSync(outputFolder, { recursive: true, force: true });

const generator = "@grpc/proto-loader/build/bin/proto-loader-gen-types.js";
execFileSync(
  process.execPath,
  [
    createRequire(import.meta.url).resolve(generator),
    // These three match the loader's options in src/wire.ts.
    ...["--longs=Number", "--defaults", "--oneofs"],
    "--grpcLib=@grpc/grpc-js",
    "--targetFileExtension=.d.ts",
    `--includeDirs=${protoFolder}`,
    `--outDir=${outputFolder}`,
    "--",
    ...files,
  ],
  { stdio: "inherit" },
);

const root = new protobuf.Root();
root.resolvePath = (_importer, file) => resolve(protoFolder, file);
root.loadSync(files).resolveAll();
writeFileSync(
  join(outputFolder, "schema.ts"),
  `export const schema: object = ${JSON.stringify(root.toJSON())};\n`,
);
