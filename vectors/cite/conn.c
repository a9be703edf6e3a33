#include <string.h>

struct conn {
    int fd;
#ifdef V2
    long created;
#endif
    int retries;
    short port;
};

#ifdef V2
int earlier(int n) { return n * n / 3; }
#endif

int clamp(int v) { return v < 5 ? 5 : v > 255 ? 255 : v; }
int twice(int v) { return 2 * v; }
int retries(struct conn *c) { return c->retries; }
int ratio(int a, int b) { return a / b; }
unsigned checksum(unsigned n) { return n * 31 + 7; }
long low(long x) { return x & 255; }

int fill(char *out, const char *text, int n) {
    memcpy(out, text, n);
    return n;
}
