// Writes a request as a curl command.

import { apiKey, generationUrl } from "./api.js";

/** Linux limits one argument to 128 KiB, but the shell's own printf is not bound by that. */
const LONGEST_ARGUMENT_BYTES = 100_000;

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The key is left as a variable, so that the command is safe to share. */
export function asCurl(body, dialect) {
  const isLong = new Blob([body]).size > LONGEST_ARGUMENT_BYTES;
  const command = [
    `${isLong ? `printf %s ${quoted(body)} | ` : ""}curl ${quoted(generationUrl(dialect).href)}`,
    "-H 'Content-Type: application/json'",
    ...(apiKey() ? ['-H "Authorization: Bearer $CHATSHIM_KEY"'] : []),
    isLong ? "--data-binary @-" : `-d ${quoted(body)}`,
  ].join(" \\\n  ");
  return apiKey() ? `# First set CHATSHIM_KEY to your API key.\n${command}` : command;
}
