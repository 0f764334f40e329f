// scripts/lint runs it from the repository's root, whose packages include the linters.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

const TEXT_STAYS_TEXT = "Users' text must never be read as HTML.";

export default defineConfig(
  js.configs.recommended,
  { files: ["**/*.mjs"], languageOptions: { globals: globals.node } },
  {
    files: ["client/web/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector: "[name=/^(dangerouslySetInner|inner|outer|insertAdjacent)HTML$/]",
          message: TEXT_STAYS_TEXT,
        },
      ],
    },
  },
);
