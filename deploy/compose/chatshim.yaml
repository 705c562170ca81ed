# The proxy, as each of the other files here extends it.
services:
  chatshim:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    ports:
      # This machine only. Set api_keys in config/ before you publish it further.
      - 127.0.0.1:8090:8090
    volumes:
      # A folder, since a container would not see a mounted file that an editor had replaced.
      - ./config:/etc/chatshim:ro
      # Stored responses.
      - state:/var/lib/chatshim
    environment:
      HF_TOKEN:
      CHATSHIM_KEY:
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 310s
    restart: unless-stopped
