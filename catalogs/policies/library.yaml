# The rules of builtin:library. Load them with Policy.load("builtin:library").
records:
  loan: {lookup: getLoan, key: loanId, updated_by: [cancelLoan]}

rules:
  - name: overdue
    tools: [cancelLoan]
    given: {loan: args.loanId}
    when: context.role != 'librarian'
    require: loan.due >= context.today
    message: Only a librarian can cancel a loan that is overdue.

  - name: long-loan
    tools: [createLoan]
    require: args.days <= 14 || context.role == 'librarian'
    message: Only a librarian can lend a book for more than 14 days.

  - name: three-books
    tools: [createLoan]
    require: size(calls.filter(c, c.tool == 'createLoan' && !c.failed && c.args.memberId == args.memberId)) < 3
    message: A member can borrow three books at a time.

tests:
  - name: a member cannot cancel an overdue loan
    history: &overdue
      - call: getLoan(loanId=4711)
        result: {number: 4711, due: 2031-01-05}
    call: cancelLoan(loanId=4711)
    context: {role: member, today: 2031-02-01}
    expect: block
    by: overdue

  - name: a librarian can
    history: *overdue
    call: cancelLoan(loanId=4711)
    context: {role: librarian, today: 2031-02-01}
    expect: allow

  - name: the loan is looked up first
    call: cancelLoan(loanId=4711)
    context: {role: member, today: 2031-02-01}
    expect: wait
