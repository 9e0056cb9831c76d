module.exports = [
  require("@eslint/js").configs.recommended,
  // The type checker knows the browser's globals.
  { languageOptions: { sourceType: "script" }, rules: { "no-undef": "off", eqeqeq: "error" } },
];
