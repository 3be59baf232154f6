openapi: 3.1.0
info:
  title: Holdfast worker
  version: "1"
  description: |
    One worker's long-lived sandboxes. It needs neither the planner nor, except to hibernate and wake,
    the bucket. `holdfast sandbox show NAME --json` gives a sandbox's `id`, its worker's `url`, and under
    TLS the one `certificate` to trust there. After a 404, ask again: the sandbox may have moved.

    A command or a transfer wakes a sandbox that is hibernated. A request that has waited 50 s for that
    gets a 503, and may be repeated.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
security:
  - token: []
paths:
  /v1/openapi.yaml:
    get:
      summary: This description
      security: []
      responses:
        "200": { description: It, content: { application/yaml: {} } }
  /v1/services:
    get:
      summary: Become a gateway's link. Needs `serve`.
      description: What the link carries is between Holdfast's own daemons, and no interface for other programs.
      parameters:
        - { name: Upgrade, in: header, required: true, schema: { const: holdfast-services } }
      responses:
        "101": { description: It is one. }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes:
    get:
      summary: List the sandboxes that the token is for. Needs `read`.
      responses:
        "200":
          description: Those that have only just ended or left too.
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Sandbox" } }
        default: { $ref: "#/components/responses/Refusal" }
    post:
      summary: Claim a VM from this worker's pool. Needs a tenant's token with `create`.
      description: If this worker has a sandbox of that id or name, that one is the answer.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Claim" }
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}:
    parameters: [{ $ref: "#/components/parameters/id" }]
    get:
      summary: Show one. Needs `read`.
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        default: { $ref: "#/components/responses/Refusal" }
    delete:
      summary: Destroy one. Needs `destroy`.
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/hibernate:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Hibernate one. Needs `hibernate`.
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/wake:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Wake one. Needs `hibernate`.
      responses:
        "200": { $ref: "#/components/responses/Sandbox" }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/fork:
    parameters:
      - $ref: "#/components/parameters/id"
      - { name: count, in: query, schema: { type: integer, minimum: 1, maximum: 100, default: 1 } }
    post:
      summary: Make copies of one. Needs `fork`. Repeating it makes more.
      responses:
        "200":
          description: Each runs, or waits for room.
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Sandbox" } }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/exec:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Run a command. Needs `exec`. It is killed if the request ends first.
      requestBody:
        required: true
        description: At most 4 MiB.
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Call"
                - required: [command]
      responses:
        "200":
          description: Lines of JSON as it runs. The last has `exit` or `refused`.
          content:
            application/x-ndjson:
              schema:
                type: object
                properties:
                  stdout: { type: string, contentEncoding: base64 }
                  stderr: { type: string, contentEncoding: base64 }
                  exit: { $ref: "#/components/schemas/Exit" }
                  refused: { $ref: "#/components/schemas/Refusal" }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/files:
    parameters:
      - $ref: "#/components/parameters/id"
      - { name: path, in: query, required: true, schema: { type: string, maxLength: 4096 } }
      - { name: user, in: query, schema: { type: string } }
      - name: tar
        in: query
        description: The content is a tar whose one top entry is the file or folder.
        schema: { type: boolean, default: false }
    get:
      summary: Read a file. Needs `files`.
      description: A tar comes from the guest. Unpack it as you would a stranger's.
      responses:
        "200": { description: It breaks off if the read fails midway., content: { application/octet-stream: {} } }
        default: { $ref: "#/components/responses/Refusal" }
    put:
      summary: Write a file, and make its folders. Needs `files`.
      requestBody:
        required: true
        description: Of any size, with no pause of over 60 s.
        content: { application/octet-stream: {} }
      responses:
        "204": { description: It is written. }
        default: { $ref: "#/components/responses/Refusal" }
  /v1/sandboxes/{id}/channels/{operation}:
    parameters:
      - $ref: "#/components/parameters/id"
      - { name: operation, in: path, required: true, schema: { enum: [exec, files, forward] } }
    get:
      summary: Make one call over a WebSocket, with streamed input. Needs that operation.
      description: |
        Such a call outlasts its connection by five minutes, so it survives a restart of the worker and a
        move. Text frames are JSON objects with one key.

        | The client sends | Meaning |
        |---|---|
        | `{"open": {"channel": N, "call": Call}}` | First. `N` is a random number below 2^53. |
        | `{"open": {"channel": N, "received": {"stdout": BYTES, "stderr": BYTES}}}` | Or that, to go on with a call |
        | A binary frame | Input: at most 32 KiB, and at most 512 KiB ahead of `took` |
        | `{"end_input": {}}` | There is no more |
        | `{"received": {"stdout": BYTES, "stderr": BYTES}}` | Output waits once it is 512 KiB ahead of this |
        | `{"resize": {"rows": R, "columns": C}}`, `{"signal": NUMBER}` | For its terminal, or its process group |
        | `{"close": {}}` | Last. It kills the command if that still runs. |

        | The worker sends | Meaning |
        |---|---|
        | `{"opened": {"received": BYTES}}` | First. Send the input from there on. |
        | A binary frame | A byte that is 1 for standard output or 2 for standard error, and then output |
        | `{"took": BYTES}` | So much input has been passed on |
        | `{"exit": Exit}` or `{"refused": Refusal}` | Last |

        The worker pings every 20 s, and drops a client that is silent for 60 s.
      responses:
        "101": { description: It is a WebSocket now. }
        default: { $ref: "#/components/responses/Refusal" }
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      bearerFormat: JWT
      description: |
        From `holdfast token`. It is signed with EdDSA, and `kid` names the key. Its claims are `aud` (a
        list of buckets' fleet ids), `exp`, `allow` (a list of operations), and `sandbox` (an id) or
        `tenant`. With neither of the last two, it can only `read`.
  parameters:
    id: { name: id, in: path, required: true, schema: { $ref: "#/components/schemas/Id" } }
  responses:
    Sandbox:
      description: As it is now.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Sandbox" }
    Refusal:
      description: It was not done.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Refusal" }
  schemas:
    Id: { type: string, pattern: "^[0-9a-f]{32}$" }
    Variables: { type: object, additionalProperties: { type: string } }
    Sandbox:
      type: object
      required: [id, name, state, template, tenant, cpus, memory_mib, created_at]
      properties:
        id: { $ref: "#/components/schemas/Id" }
        name: { type: string }
        state: { enum: [pending, starting, running, hibernating, hibernated, moving, lost, ended] }
        reason: { type: [string, "null"], description: "Why it waits, has failed to do something, is lost or has ended." }
        template: { type: string }
        tenant: { type: string }
        cpus: { type: integer }
        memory_mib: { type: integer }
        created_at: { type: string, format: date-time }
        expires_at: { type: [string, "null"], format: date-time }
        idle_seconds: { type: [integer, "null"] }
    Claim:
      type: object
      description: At most 512 KiB. Its template, size and network must be those of the pool.
      required: [template]
      additionalProperties: false
      properties:
        id: { $ref: "#/components/schemas/Id", description: "A random one makes the request safe to repeat. Never send one to two workers." }
        name: { type: string }
        template: { type: string }
        tenant: { type: string, default: default }
        cpus: { type: integer, default: 1 }
        memory_mib: { type: integer, default: 1024 }
        disk_mib: { type: integer }
        ttl_seconds: { type: integer, minimum: 1 }
        idle_seconds: { type: integer, default: 300, description: 0 is never. }
        env: { $ref: "#/components/schemas/Variables" }
        network: { type: array, items: { type: string } }
        secrets: { type: array, items: { type: string }, maxItems: 64 }
        config: { type: array, items: { type: string }, maxItems: 16 }
        requires: { $ref: "#/components/schemas/Variables" }
    Call:
      type: object
      description: It has exactly one of `command`, `port`, `read`, `write`, `pack` and `unpack`.
      additionalProperties: false
      properties:
        command: { type: array, items: { type: string }, minItems: 1, description: "With `env`, at most 1.5 MiB." }
        port: { type: integer, description: Connects to it on the guest's loopback. }
        read: { type: string, description: Outputs this file. }
        write: { type: string, description: Replaces this file with the input. }
        pack: { type: string, description: Outputs a tar of this file or folder. }
        unpack: { type: string, description: "Unpacks the input into this folder, or under this name." }
        env: { $ref: "#/components/schemas/Variables" }
        terminal:
          type: object
          required: [rows, columns]
          properties: { rows: { type: integer }, columns: { type: integer } }
        user: { type: string }
        workdir: { type: string }
        timeout_seconds: { type: number, minimum: 0 }
        stdin: { type: string, description: Not on a channel. }
        stdin_base64: { type: string, contentEncoding: base64, description: Likewise. }
    Exit:
      type: object
      required: [exit_code, timed_out]
      properties:
        exit_code:
          type: integer
          description: |
            As in a shell: 124 after a time-out, 126 if it is not executable, 127 if it could not start otherwise,
            128 plus a signal. A transfer that fails gives Linux's `errno`, and its words on standard error.
        signal: { type: [integer, "null"] }
        timed_out: { type: boolean }
        not_runnable: { type: [string, "null"] }
    Refusal:
      type: object
      required: [error, message]
      properties:
        message: { type: string }
        error:
          type: string
          description: |
            | Status | `error` |
            |---|---|
            | 400 | `bad_request` |
            | 401 | `unauthorized`: the token is missing, forged or expired |
            | 403 | `forbidden`: it does not allow this |
            | 404 | `not_here`: another worker may have the sandbox |
            | 408 | `too_slow` |
            | 409 | `taken`, of a name; `no_room`; `hibernated`, during a call |
            | 410 | `lost`, `ended` |
            | 413 | `too_large` |
            | 422 | `bad_file`: the guest could not read or write it |
            | 429 | `too_many`: 128 requests are under way for the sandbox |
            | 500 | `failed` |
            | 503 | `waiting`: it is not done yet |
