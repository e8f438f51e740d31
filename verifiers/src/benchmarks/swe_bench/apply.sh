# Applies the patch on standard input by the official harness's four commands, in its order.
file=.git/candidate.patch
cat >"$file" || exit

is_applied() { git apply --check --reverse "$file" 2>/dev/null; }
# A failed attempt may leave a part of the patch behind.
undo() { git checkout -- .; git clean -fd; } >/dev/null 2>&1

git apply "$file" && exit
# The official harness would run the tests on the unchanged tree, where they fail.
if is_applied; then
    echo "it is reversed, or the repository already has its changes"
    exit 1
fi
undo
git apply --3way "$file" >/dev/null 2>&1 && exit
undo
git apply --reject "$file" >/dev/null 2>&1 && exit
undo
patch --batch --forward --fuzz=5 -p1 -i "$file" && exit
# A command can fail after it has applied the whole patch.
is_applied
