# podman build -t onus .
# podman run --rm --userns keep-id -v "$PWD:/project" onus check claims.toml --run
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/crates/onus --root /built

FROM debian:bookworm-slim
# Models need a C compiler, audits need git, and the lab's scaffold is in Python. The rest runs code for other platforms.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates gcc git libc6-dev python3 \
        clang lld qemu-user mingw-w64-i686-dev mingw-w64-x86-64-dev \
        libc6-dev-arm64-cross libc6-dev-armel-cross libc6-dev-armhf-cross libc6-dev-i386-cross \
        libgcc-12-dev-arm64-cross libgcc-12-dev-armel-cross libgcc-12-dev-armhf-cross libgcc-12-dev-i386-cross \
    && rm -r /var/lib/apt/lists/* \
    && useradd --create-home onus
COPY --from=build /built/bin/onus /usr/local/bin/
USER onus
WORKDIR /project
ENTRYPOINT ["onus"]
