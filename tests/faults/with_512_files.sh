#!/usr/bin/env bash
ulimit -n 512 && exec "$BINRELAY" "$@"
