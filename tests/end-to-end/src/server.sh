#!/bin/sh
# One connection to the tests' HTTP server. Unless its path asks for more, an answer names the
# deployment and the instance.
while read -r _ path _; do
    length=0 headers=
    while read -r name value && [ ${#name} -gt 1 ]; do
        headers="$headers$name $value"
        case $name in [Cc]ontent-[Ll]ength:) length=${value%?} ;; esac
    done
    # The kernel draws this when it is first read, which is after the snapshot.
    read -r instance </proc/sys/kernel/random/boot_id
    body="$VERSION $instance"
    case $path in
    /headers) body=$headers ;;
    /run) body=$(head -c "$length" | sh 2>&1) ;;
    /count) body=$(head -c "$length" | wc -c) ;;
    /raw) head -c "$length" | sh && continue ;;
    /socket) printf 'HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n' && exec cat ;;
    esac
    printf 'HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s' ${#body} "$body"
done
