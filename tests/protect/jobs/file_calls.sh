# Makes the file calls in a list, and prints what each gave. Usage: bash file_calls.sh LIST
top=$PWD
while read -r call a b; do
    echo "$call $a $b"
    case $call in
        start) cd "$top/$a" ;;
        look) (cd "$top"; find "$a" -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort) ;;
        write) echo "$b" >"$a" ;;
        append) echo "$b" | tee -a "$a" ;;
        update) sed -i "1s/^./$b/" "$a" ;;
        create) (set -C; echo "$b" >"$a") ;;
        truncate) truncate -s 3 "$a" ;;
        mkdir) mkdir -p "$a" ;;
        rmdir) rmdir "$a" ;;
        unlink) rm -f "$a" ;;
        rename) mv -f "$a" "$b" ;;
        copy) cp -p "$a" "$b" ;;
        link) ln "$a" "$b" ;;
        symlink) ln -sfn "$a" "$b" ;;
        chmod) chmod "$b" "$a" ;;
        enter) cd -P "$a" && here=$(env pwd -P) && echo "${here#"$top"}" ;;
        resolve) whole=$(realpath -e "$a") && echo "${whole#"$top"}" ;;
        remove_all) rm -rf "$a" ;;
        glob) echo "$a"/* ;;
    esac 2>/dev/null </dev/null || echo failed
done <"$1"
