FROM python:3.13-slim
RUN useradd --create-home planloom
COPY pyproject.toml constraints.txt README.md /src/
COPY planloom /src/planloom
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[all]'
USER planloom
WORKDIR /home/planloom
# Copy your own agents in place of these.
COPY examples examples
ENTRYPOINT ["planloom"]
