# Sourced by the scripts that start servers.

# Prints ports of 127.0.0.1 that are free now, on one line: free_ports COUNT
free_ports() {
  python3 -c '
import socket, sys
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(each.getsockname()[1] for each in sockets))' "$1"
}

# Polls until COMMAND succeeds. Shows the log and fails if time runs out, or one of the processes PIDS ends:
# await NAME SECONDS LOG PIDS COMMAND...
await() {
  local deadline=$((SECONDS + $2)) process is_alive=true
  until "${@:5}" </dev/null >/dev/null 2>&1; do
    for process in $4; do kill -0 "$process" 2>/dev/null || is_alive=false; done
    if ((SECONDS > deadline)) || ! $is_alive; then
      echo "$1 did not start:" >&2
      tail -n 40 "$3" >&2
      exit 1
    fi
    sleep 0.3
  done
}
