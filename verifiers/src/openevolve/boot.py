import marshal  # This file is compiled for every evaluation, so it only loads the bytecode of driver.py.


def main(driver: str, *args: object) -> object:
    exec(marshal.loads(bytes.fromhex(driver)), globals())
    return globals()["call"](*args)
