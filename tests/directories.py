"""Directory snapshots, to detect changes by a command."""


def read_directory(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in directory.iterdir() if p.is_file()}
