; The hooks that unicorn calls for each block and each access, compiled for the host when first needed.
; In Python they would take far longer than the emulation itself. The types mirror tracer.py.

%Run = type { i64, i64, i64, i64 }                  ; block, repeats, L1 and L2 misses before it
%Cache = type { ptr, i64, i64, i64 }                ; lines, sets, ways, misses
%Trace = type { ptr, i64, i64, ptr, %Cache, %Cache } ; runs, length, capacity, drain, L1, L2

; Counts a repeat of the last run, or starts a run. Run 0 is a sentinel that matches no block.
define void @on_block(ptr %cpu, i64 %address, i32 %size, ptr %trace) {
  %high = shl i64 %address, 16
  %low = zext i32 %size to i64
  %block = or i64 %high, %low
  %runs = load ptr, ptr %trace
  %length.at = getelementptr %Trace, ptr %trace, i32 0, i32 1
  %length = load i64, ptr %length.at
  %last = getelementptr %Run, ptr %runs, i64 %length
  %last.block = load i64, ptr %last
  %same = icmp eq i64 %block, %last.block
  br i1 %same, label %repeat, label %start
repeat:
  %repeats.at = getelementptr %Run, ptr %last, i32 0, i32 1
  %repeats = load i64, ptr %repeats.at
  %more = add i64 %repeats, 1
  store i64 %more, ptr %repeats.at
  ret void
start:
  %l1.at = getelementptr %Trace, ptr %trace, i32 0, i32 4, i32 3
  %l2.at = getelementptr %Trace, ptr %trace, i32 0, i32 5, i32 3
  %l1 = load i64, ptr %l1.at
  %l2 = load i64, ptr %l2.at
  %run.0 = insertvalue %Run { i64 0, i64 1, i64 0, i64 0 }, i64 %block, 0
  %run.1 = insertvalue %Run %run.0, i64 %l1, 2
  %run = insertvalue %Run %run.1, i64 %l2, 3
  %next = getelementptr %Run, ptr %last, i64 1
  store %Run %run, ptr %next
  %longer = add i64 %length, 1
  store i64 %longer, ptr %length.at
  %capacity.at = getelementptr %Trace, ptr %trace, i32 0, i32 2
  %capacity = load i64, ptr %capacity.at
  %full = icmp eq i64 %longer, %capacity
  br i1 %full, label %empty, label %done
empty:
  %drain.at = getelementptr %Trace, ptr %trace, i32 0, i32 3
  %drain = load ptr, ptr %drain.at
  call void %drain()
  br label %done
done:
  ret void
}

; Looks a line up, and moves it to the front of its set: the last of a set is the least recently used.
define internal i1 @hits(ptr %cache.at, i64 %line) {
entry:
  %cache = load %Cache, ptr %cache.at
  %lines = extractvalue %Cache %cache, 0
  %sets = extractvalue %Cache %cache, 1
  %ways = extractvalue %Cache %cache, 2
  %mask = sub i64 %sets, 1
  %set = and i64 %line, %mask
  %first = mul i64 %set, %ways
  br label %look
look:
  %way = phi i64 [ 0, %entry ], [ %way.next, %other ]
  %carried = phi i64 [ %line, %entry ], [ %old, %other ]
  %index = add i64 %first, %way
  %slot = getelementptr i64, ptr %lines, i64 %index
  %old = load i64, ptr %slot
  store i64 %carried, ptr %slot
  %found = icmp eq i64 %old, %line
  br i1 %found, label %hit, label %other
other:
  %way.next = add i64 %way, 1
  %ended = icmp eq i64 %way.next, %ways
  br i1 %ended, label %miss, label %look
hit:
  ret i1 true
miss:
  %misses = extractvalue %Cache %cache, 3
  %more = add i64 %misses, 1
  %misses.at = getelementptr %Cache, ptr %cache.at, i32 0, i32 3
  store i64 %more, ptr %misses.at
  ret i1 false
}

define void @on_access(ptr %cpu, i32 %kind, i64 %address, i32 %size, i64 %value, ptr %trace) {
  %line = lshr i64 %address, 6
  %l1 = getelementptr %Trace, ptr %trace, i32 0, i32 4
  %in.l1 = call i1 @hits(ptr %l1, i64 %line)
  br i1 %in.l1, label %done, label %further
further:
  %l2 = getelementptr %Trace, ptr %trace, i32 0, i32 5
  %in.l2 = call i1 @hits(ptr %l2, i64 %line)
  br label %done
done:
  ret void
}
