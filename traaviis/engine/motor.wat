;; Exact fixed-point quaternion product, at any width. `compiler.py` adds each world's step to it.
;; A number is `size` bytes of little-endian 32-bit limbs, in two's complement.

;; The bits of the limb at byte `at` that lie under bit number `bits`.
(func $below (param $bits i32) (param $at i32) (result i32)
  (local.set $bits (i32.sub (local.get $bits) (i32.shl (local.get $at) (i32.const 3))))
  (if (i32.le_s (local.get $bits) (i32.const 0)) (then (return (i32.const 0))))
  (if (i32.ge_s (local.get $bits) (i32.const 32)) (then (return (i32.const -1))))
  (i32.sub (i32.shl (i32.const 1) (local.get $bits)) (i32.const 1)))

;; All ones if the bit numbered `bit` is set, else 0.
(func $spread (param $x i32) (param $bit i32) (result i32)
  (i32.sub (i32.const 0) (i32.and (i32.const 1) (i32.shr_u
    (i32.load8_u (i32.add (local.get $x) (i32.shr_u (local.get $bit) (i32.const 3))))
    (i32.and (local.get $bit) (i32.const 7))))))

;; Sign-extend a lane of `w` bits.
(func $widen (param $to i32) (param $lane i32) (param $w i32) (param $size i32)
  (local $at i32) (local $sign i32)
  (local.set $sign (call $spread (local.get $lane) (i32.sub (local.get $w) (i32.const 1))))
  (loop $limbs
    (i32.store (i32.add (local.get $to) (local.get $at))
      (i32.xor (local.get $sign) (i32.and (call $below (local.get $w) (local.get $at))
        (i32.xor (local.get $sign) (i32.load (i32.add (local.get $lane) (local.get $at)))))))
    (br_if $limbs (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $size)))))

(func $negate (param $x i32) (param $size i32)
  (local $end i32) (local $carry i64)
  (local.set $end (i32.add (local.get $x) (local.get $size)))
  (local.set $carry (i64.const 1))
  (loop $limbs
    (i64.store32 (local.get $x) (local.tee $carry
      (i64.add (local.get $carry) (i64.xor (i64.load32_u (local.get $x)) (i64.const 0xffffffff)))))
    (local.set $carry (i64.shr_u (local.get $carry) (i64.const 32)))
    (br_if $limbs (i32.lt_u (local.tee $x (i32.add (local.get $x) (i32.const 4))) (local.get $end)))))

;; sum += x * y
(func $add_product (param $sum i32) (param $x i32) (param $y i32) (param $size i32)
  (local $end i32) (local $to i32) (local $from i32) (local $carry i64)
  (local.set $end (i32.add (local.get $sum) (local.get $size)))
  (loop $rows
    (local.set $to (local.get $sum))
    (local.set $from (local.get $y))
    (local.set $carry (i64.const 0))
    (loop $limbs
      (i64.store32 (local.get $to) (local.tee $carry
        (i64.add (i64.add (local.get $carry) (i64.load32_u (local.get $to)))
          (i64.mul (i64.load32_u (local.get $x)) (i64.load32_u (local.get $from))))))
      (local.set $carry (i64.shr_u (local.get $carry) (i64.const 32)))
      (local.set $from (i32.add (local.get $from) (i32.const 4)))
      (br_if $limbs (i32.lt_u (local.tee $to (i32.add (local.get $to) (i32.const 4))) (local.get $end))))
    (local.set $x (i32.add (local.get $x) (i32.const 4)))
    (br_if $rows (i32.lt_u (local.tee $sum (i32.add (local.get $sum) (i32.const 4))) (local.get $end)))))

;; x /= 2^n, toward zero. The `size` bytes after x must be zero.
(func $divide (param $x i32) (param $n i32) (param $size i32)
  (local $negative i32) (local $to i32)
  (local.set $negative
    (call $spread (local.get $x) (i32.sub (i32.shl (local.get $size) (i32.const 3)) (i32.const 1))))
  (if (local.get $negative) (then (call $negate (local.get $x) (local.get $size))))
  (local.set $to (local.get $x))
  (loop $limbs
    (i64.store32 (local.get $to) (i64.shr_u
      (i64.load (i32.add (local.get $to) (i32.shr_u (local.get $n) (i32.const 3))))
      (i64.extend_i32_u (i32.and (local.get $n) (i32.const 7)))))
    (br_if $limbs (i32.lt_u (local.tee $to (i32.add (local.get $to) (i32.const 4)))
      (i32.add (local.get $x) (local.get $size)))))
  (if (local.get $negative) (then (call $negate (local.get $x) (local.get $size)))))

;; Store x as a lane of `w` bits. Returns 1 if it had to be clamped.
(func $narrow (param $lane i32) (param $x i32) (param $w i32) (param $size i32) (result i32)
  (local $at i32) (local $sign i32) (local $top i32) (local $lost i32)
  (local.set $top (i32.sub (local.get $w) (i32.const 1)))
  (local.set $sign
    (call $spread (local.get $x) (i32.sub (i32.shl (local.get $size) (i32.const 3)) (i32.const 1))))
  (loop $limbs
    (local.set $lost (i32.or (local.get $lost) (i32.and
      (i32.xor (local.get $sign) (i32.load (i32.add (local.get $x) (local.get $at))))
      (i32.xor (i32.const -1) (call $below (local.get $top) (local.get $at))))))
    (br_if $limbs (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $size))))
  (local.set $at (i32.const 0))
  (loop $limbs
    (i32.store (i32.add (local.get $lane) (local.get $at))
      (i32.and (call $below (local.get $w) (local.get $at)) (select
        (i32.xor (local.get $sign) (call $below (local.get $top) (local.get $at)))
        (i32.load (i32.add (local.get $x) (local.get $at)))
        (local.get $lost))))
    (br_if $limbs (call $below (local.get $w) (local.tee $at (i32.add (local.get $at) (i32.const 4))))))
  (i32.ne (local.get $lost) (i32.const 0)))

;; pose = rotor * pose, where lanes lie `stride` bytes apart. `$scratch` has room for ten numbers:
;; the eight factors, the sum, and the zeros after it.
(func $turn (param $rotor i32) (param $pose i32) (param $fault i32)
            (param $w i32) (param $n i32) (param $stride i32) (param $size i32)
  (local $lane i32) (local $term i32) (local $factors i32) (local $sum i32) (local $minus i32)
  (local.set $factors (i32.add (global.get $scratch) (i32.shl (local.get $size) (i32.const 2))))
  (local.set $sum (i32.add (global.get $scratch) (i32.shl (local.get $size) (i32.const 3))))
  (loop $lanes
    (call $widen (i32.add (global.get $scratch) (i32.mul (local.get $lane) (local.get $size)))
      (i32.add (local.get $rotor) (i32.mul (local.get $lane) (local.get $stride)))
      (local.get $w) (local.get $size))
    (call $widen (i32.add (local.get $factors) (i32.mul (local.get $lane) (local.get $size)))
      (i32.add (local.get $pose) (i32.mul (local.get $lane) (local.get $stride)))
      (local.get $w) (local.get $size))
    (br_if $lanes (local.tee $lane (i32.and (i32.add (local.get $lane) (i32.const 1)) (i32.const 3)))))
  (loop $lanes
    (memory.fill (local.get $sum) (i32.const 0) (i32.shl (local.get $size) (i32.const 1)))
    ;; Lane k sums rotor[i] * pose[i xor k]. Bit 4k + i of 0x428e marks the terms to subtract.
    (loop $terms
      (local.set $minus (i32.and (i32.const 1) (i32.shr_u (i32.const 0x428e)
        (i32.add (i32.shl (local.get $lane) (i32.const 2)) (local.get $term)))))
      (if (local.get $minus) (then (call $negate (local.get $sum) (local.get $size))))
      (call $add_product (local.get $sum)
        (i32.add (global.get $scratch) (i32.mul (local.get $term) (local.get $size)))
        (i32.add (local.get $factors)
          (i32.mul (i32.xor (local.get $term) (local.get $lane)) (local.get $size)))
        (local.get $size))
      (if (local.get $minus) (then (call $negate (local.get $sum) (local.get $size))))
      (br_if $terms (local.tee $term (i32.and (i32.add (local.get $term) (i32.const 1)) (i32.const 3)))))
    (call $divide (local.get $sum) (local.get $n) (local.get $size))
    (if (call $narrow (i32.add (local.get $pose) (i32.mul (local.get $lane) (local.get $stride)))
          (local.get $sum) (local.get $w) (local.get $size))
      (then (i32.store8 (local.get $fault) (i32.const 1))))
    (br_if $lanes (local.tee $lane (i32.and (i32.add (local.get $lane) (i32.const 1)) (i32.const 3))))))
