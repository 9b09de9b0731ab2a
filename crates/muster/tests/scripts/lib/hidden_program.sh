# shellcheck shell=bash
# Builds a program and its library in $own, where only the head can see them.
export MUSTER_FANOUT=2
own=$(mktemp -d -p /dev/shm); trap 'rm -rf "$own" "$own.cache"' EXIT
echo 'int answer(void) { return 42; }' | gcc -shared -fPIC -xc - -o "$own"/libanswer.so
printf '%s\n' 'int answer(void), printf(const char *, ...); int main(void) { printf("%d\n", answer()); }' |
    gcc -xc - -o "$own"/app -L"$own" -lanswer -Wl,-rpath,"$own"
