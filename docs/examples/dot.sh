#!/bin/sh
jq -nc '{jsonrpc: "2.0", id: 1, method: "run",
         params: {template: "dot", args: {a: [1, 2, 3], b: [4, 5, 6]}}}' |
    socat -t 60 - "UNIX-CONNECT:$KJIT_SOCKET" |
    jq '.result.outputs.result.data[0] // (.error.message | halt_error)'
