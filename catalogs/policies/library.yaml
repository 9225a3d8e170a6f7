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
