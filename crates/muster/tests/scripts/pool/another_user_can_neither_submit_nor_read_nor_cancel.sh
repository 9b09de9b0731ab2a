#!/bin/bash
. "${0%/*}/../lib/pool.sh"

chmod 755 .; mkdir -m 755 pool; touch pool/unrelated
cp "$MUSTER" muster
SECRET=hunter2 m pool start
SECRET=hunter2 submit sh -c 'echo $SECRET; ./gate g'; begun g
other() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
for command in "submit true" jobs "logs 1" "cancel 1" "pool stop" "pool start"; do
    read -ra words <<< "$command"
    fails 2 "the pool's folder" other ./muster "${words[@]}"
done
same "" "$(other grep -rls hunter2 pool)"

# Even with the folder laid open, the sockets are not.
chmod 755 pool/state; chmod 777 pool/state/{controller,keeper}-*
for socket in pool/state/{controller,keeper}-*; do
    same "b''" "$(other /usr/bin/python3 -c "import socket; s = socket.socket(1); s.connect('$socket'); print(s.recv(1))")"
done
is 1 running
