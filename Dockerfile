# An image of the archive. Run scripts/package first, then: docker build --tag shoal .
FROM debian:13-slim
ADD dist/shoal-*-linux-*.tar.gz /opt/
RUN ln -s /opt/shoal-*/bin/shoal /usr/local/bin/
WORKDIR /work
ENTRYPOINT ["shoal"]
