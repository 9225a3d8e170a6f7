openapi: 3.1.0
info: {title: A lending library, version: "1"}
paths:
  /books:
    get:
      operationId: searchBooks
      summary: Find books by title or by author.
      parameters:
        - {name: title, in: query, schema: {type: string}}
        - {name: author, in: query, schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 50, default: 10}}
      responses:
        200:
          description: The best matches come first.
          content:
            application/json:
              schema:
                type: object
                properties:
                  books: {type: array, items: {$ref: "#/components/schemas/Book"}}
  /loans:
    post:
      operationId: createLoan
      summary: Lend a book to a member.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                bookId: {type: string}
                memberId: {type: string}
                days: {type: integer, enum: [7, 14, 28], default: 14}
              required: [bookId, memberId]
      responses:
        201:
          description: The new loan.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Loan"}
          links:
            read: {operationId: getLoan, parameters: {loanId: "$response.body#/number"}}
  /loans/{loanId}:
    parameters:
      - {name: loanId, in: path, required: true, schema: {type: integer}}
    get:
      operationId: getLoan
      summary: See when a loan is due.
      responses:
        200:
          description: The loan.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Loan"}
    delete:
      operationId: cancelLoan
      summary: Strike a loan from the record.
      responses:
        204: {description: It is gone.}
components:
  schemas:
    Book:
      type: object
      properties:
        id: {type: string}
        title: {type: string}
        author: {type: string}
    Loan:
      type: object
      properties:
        number: {type: integer}
        book: {$ref: "#/components/schemas/Book"}
        due: {type: string, format: date}
