#!/bin/sh
ulimit -n 512 && exec "$BINRELAY" "$@"
