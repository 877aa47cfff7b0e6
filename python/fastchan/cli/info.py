from fastchan.cli.options import say


def run() -> None:
    """Show the version, instruction set, threads and GPU state."""
    import fastchan
    from fastchan._backend import describe

    for name, value in {"fastchan": fastchan.__version__, **describe()}.items():
        say(f"{name}: {value}")
