/* How a function is entered with every register set, and where a call that trapped has its arguments. `Abi` in onus-binary has
 * the same places. The registers are an array of words: 16 general ones, and then both halves of 16 vector ones. */

/* Calls on the stack that the registers name, and then goes to `returned`. */
_Noreturn void invoke(const word *registers, uintptr_t function);

#if defined __x86_64__
enum { RETURN_BYTES = 8 };
#ifdef FOR_WINDOWS
enum { HOME_WORDS = 4, INTEGER_REGISTERS = 4 };
static const int passed_in[] = {REG_RCX, REG_RDX, REG_R8, REG_R9};
#else
#define COUNTS_FLOATS
enum { HOME_WORDS = 0, INTEGER_REGISTERS = 6 };
static const int passed_in[] = {REG_RDI, REG_RSI, REG_RDX, REG_RCX, REG_R8, REG_R9};
#endif
#define INTEGER_ARGUMENT(context, at) ((context)->uc_mcontext.gregs[passed_in[at]])
#define FLOAT_REGISTER(context, at) ((void *)&(context)->uc_mcontext.fpregs->_xmm[at])
#define STACK_OF(context) ((context)->uc_mcontext.gregs[REG_RSP])
#define FIRST_RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])
#define SECOND_RESULT(context) ((context)->uc_mcontext.gregs[REG_RDX])
#define RETURN_ADDRESS(context) (*(const cell *)STACK_OF(context))
typedef word returned_float;

__asm__(".text\n.intel_syntax noprefix\n"
        "invoke:\n mov rax, rdi\n mov rsp, [rax + 32]\n mov [rsp + 128], rsi\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n movups xmm\\n, [rax + 128 + 16 * \\n]\n.endr\n"
        " mov rcx, [rax + 8]\n mov rdx, [rax + 16]\n mov rbx, [rax + 24]\n mov rbp, [rax + 40]\n mov rsi, [rax + 48]\n mov rdi, [rax + 56]\n"
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15\n mov r\\n, [rax + 8 * \\n]\n.endr\n"
        " mov rax, [rax]\n call qword ptr [rsp + 128]\n"
        " mov rdi, rax\n mov rsi, rdx\n movq rdx, xmm0\n and rsp, -16\n call returned\n.att_syntax\n");

#elif defined __i386__
enum { RETURN_BYTES = 4, HOME_WORDS = 0, INTEGER_REGISTERS = 2 };
#define INTEGER_ARGUMENT(context, at) ((context)->uc_mcontext.gregs[at ? REG_EDX : REG_ECX])
#define STACK_OF(context) ((context)->uc_mcontext.gregs[REG_ESP])
#define FIRST_RESULT(context) ((context)->uc_mcontext.gregs[REG_EAX])
#define SECOND_RESULT(context) ((context)->uc_mcontext.gregs[REG_EDX])
#define RETURN_ADDRESS(context) (*(const cell *)STACK_OF(context))
typedef long double returned_float;

__asm__(".text\n.intel_syntax noprefix\n"
        "invoke:\n mov eax, [esp + 4]\n mov ecx, [esp + 8]\n mov esp, [eax + 32]\n mov [esp + 128], ecx\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups xmm\\n, [eax + 128 + 16 * \\n]\n.endr\n"
        " mov ecx, [eax + 8]\n mov edx, [eax + 16]\n mov ebx, [eax + 24]\n mov ebp, [eax + 40]\n mov esi, [eax + 48]\n mov edi, [eax + 56]\n"
        " mov eax, [eax]\n call dword ptr [esp + 128]\n"
        " and esp, -16\n sub esp, 32\n mov [esp], eax\n mov [esp + 4], edx\n fstp tbyte ptr [esp + 8]\n call returned\n.att_syntax\n");

#elif defined __aarch64__
enum { RETURN_BYTES = 0, HOME_WORDS = 0, INTEGER_REGISTERS = 8 };
#define INTEGER_ARGUMENT(context, at) ((context)->uc_mcontext.regs[at])
#define FLOAT_REGISTER(context, at) ((void *)&((struct fpsimd_context *)(context)->uc_mcontext.__reserved)->vregs[at])
#define STACK_OF(context) ((context)->uc_mcontext.sp)
#define FIRST_RESULT(context) INTEGER_ARGUMENT(context, 0)
#define SECOND_RESULT(context) INTEGER_ARGUMENT(context, 1)
#define RETURN_ADDRESS(context) ((context)->uc_mcontext.regs[30])
typedef word returned_float;

__asm__(".text\n"
        "invoke:\n mov x17, x0\n mov x16, x1\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n ldr q\\n, [x17, 128 + 16 * \\n]\n.endr\n"
        ".irp n, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13\n ldr x\\n, [x17, 16 + 8 * \\n]\n.endr\n"
        " ldp x0, x29, [x17, 32]\n mov sp, x0\n ldp x0, x1, [x17]\n ldp x2, x3, [x17, 16]\n"
        " blr x16\n fmov x2, d0\n b returned\n");

#elif defined __arm__
enum { RETURN_BYTES = 0, HOME_WORDS = 0, INTEGER_REGISTERS = 4 };
#define INTEGER_ARGUMENT(context, at) ((&(context)->uc_mcontext.arm_r0)[at])
#define STACK_OF(context) ((context)->uc_mcontext.arm_sp)
#define FIRST_RESULT(context) INTEGER_ARGUMENT(context, 0)
#define SECOND_RESULT(context) INTEGER_ARGUMENT(context, 1)
#define RETURN_ADDRESS(context) ((context)->uc_mcontext.arm_lr)
typedef word returned_float;

#ifdef __ARM_PCS_VFP
/* The registers follow a mark and a size. */
#define FLOAT_REGISTER(context, at) ((void *)((word *)(context)->uc_regspace + 1 + (at)))
#define FETCH_FLOAT " vmov r2, r3, d0\n"
#else
#define FETCH_FLOAT " mov r2, r0\n mov r3, r1\n"
#endif
__asm__(".text\n.arm\n.type invoke, %function\n"
        "invoke:\n mov lr, r0\n mov r12, r1\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n vldr d\\n, [lr, #128 + 16 * \\n]\n.endr\n"
        ".irp n, 4, 5, 6, 7, 8, 9, 10, 11\n ldr r\\n, [lr, #16 + 8 * \\n]\n.endr\n"
        ".irp n, 0, 1, 2, 3\n ldr r\\n, [lr, #8 * \\n]\n.endr\n"
        " ldr sp, [lr, #32]\n blx r12\n" FETCH_FLOAT " bl returned\n");
#endif

/* What a run that was cut short may have left behind. */
static inline void reset_processor(void)
{
#if defined __x86_64__ || defined __i386__
    __asm__ volatile("cld; emms");
#endif
}

/* The bits of a result of so many bytes. The x87 holds every float in a wider form. */
static word bits_of(returned_float real, size_t bytes)
{
#ifdef __i386__
    return bytes == 4 ? load((const byte *)&(float){(float)real}, 4) : load((const byte *)&(double){(double)real}, 8);
#else
    return (void)bytes, real;
#endif
}
