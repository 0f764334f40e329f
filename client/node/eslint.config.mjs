// Paths are relative to the repository's root, where `npm run lint` runs.
import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["client/node/dist", "client/node/src/generated"]),
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ["client/node/src/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
    },
  },
);
