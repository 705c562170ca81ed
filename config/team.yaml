# yaml-language-server: $schema=schema.json
# One address for a team: two variants of one model, a smaller one to fall back on, embeddings, and named keys.
# docs/team.md explains each part. Set OPS_KEY, ALICE_KEY and BOT_KEY before you start.
log_format: json

api_keys:
  # Only this key can read the metrics and the status, or use the servers' own administration.
  - {name: ops, key: "${OPS_KEY}", admin: true}
  - {name: alice, key: "${ALICE_KEY}"}
  - {name: support-bot, key: "${BOT_KEY}", models: [qwen, qwen-small, embeddings], in_flight: 4}

models:
  # Answers at once, however a client asks for reasoning.
  qwen:
    upstream: &qwen ${TEAM_URL:-http://127.0.0.1:8080}
    overrides: {enable_thinking: false}
    defaults: {temperature: 0.7, top_p: 0.8}
    max_output_tokens: 4096
    system_prompt: Say so when you do not know.
    fallback: [qwen-small]

  # The same server, with reasoning of a bounded length.
  qwen-thinking:
    upstream: *qwen
    overrides: {enable_thinking: true, thinking_budget_tokens: 4096}
    defaults: {temperature: 0.6, top_p: 0.95}
    max_output_tokens: 16384
    fallback: [qwen-small]

  # A request that falls back follows this model's settings, not those of the one it asked for.
  qwen-small:
    upstream: ${TEAM_SMALL_URL:-http://127.0.0.1:8081}
    overrides: {enable_thinking: false}
    max_output_tokens: 4096
    system_prompt: Say so when you do not know.

  embeddings:
    upstream: ${TEAM_EMBEDDINGS_URL:-http://127.0.0.1:8082}
